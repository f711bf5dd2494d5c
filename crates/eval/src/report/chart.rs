//! Accuracy against cost, as inline SVG.
//!
//! It is drawn twice, for a wide screen and a narrow one, because text in a drawing that is only
//! scaled becomes too small to read. Points are numbered like the rows of the table under it.

use crate::markup::escape;
use crate::saved::Rate;

const LONGEST_LABEL: usize = 46;
/// About the width of a character, and the height of a line.
const CHAR: f64 = 6.0;
const LINE: f64 = 16.0;
/// The room that one point takes.
const MARK: f64 = 21.0;

pub(super) struct Chart {
    pub points: Vec<Point>,
    /// The share that the user wants right.
    pub target: f64,
    /// The share that the rules floor gets right by itself.
    pub floor: Option<f64>,
}

pub(super) struct Point {
    /// Its row in the table.
    pub number: usize,
    pub name: String,
    /// Dollars for a thousand cases.
    pub usd: f64,
    pub rate: Rate,
    pub is_chosen: bool,
    pub is_cascade: bool,
}

/// The area inside the axes, and what its edges stand for.
struct Plot {
    area: Rect,
    least_share: f64,
    is_logarithmic: bool,
    /// Costs to mark, from the left edge to the right.
    ticks: Vec<f64>,
}

#[derive(Clone, Copy)]
struct Rect {
    left: f64,
    top: f64,
    right: f64,
    bottom: f64,
}

impl Chart {
    pub fn figure(&self) -> String {
        let keys = [
            ("chosen", "chosen", self.points.iter().any(|point| point.is_chosen)),
            ("single", "one model", self.points.iter().any(|it| !it.is_cascade && !it.is_chosen)),
            ("cascade", "cascade", self.points.iter().any(|it| it.is_cascade && !it.is_chosen)),
            ("whisker", "95% interval", true),
            ("frontier", "best for the money", self.frontier().len() > 1),
            ("target", "target", true),
            ("floor", "rules alone", self.floor.is_some()),
        ];
        let keys = keys.into_iter().filter(|(.., is_used)| *is_used);
        let keys =
            keys.map(|(class, label, _)| format!("<span class=\"key {class}\">{label}</span>"));
        let (wide, narrow) = (self.svg("wide", 940.0, 360.0), self.svg("narrow", 330.0, 280.0));
        format!(
            "<figure>{wide}{narrow}<figcaption>{}</figcaption></figure>",
            keys.collect::<String>()
        )
    }

    /// The points that no cheaper one matches, from the cheapest.
    fn frontier(&self) -> Vec<&Point> {
        let mut points: Vec<_> = self.points.iter().collect();
        points.sort_by(|a, b| {
            a.usd.total_cmp(&b.usd).then(b.rate.share().total_cmp(&a.rate.share()))
        });
        let mut best = -1.0;
        points.retain(|point| {
            let is_better = point.rate.share() > best;
            best = point.rate.share().max(best);
            is_better
        });
        points
    }

    fn svg(&self, class: &str, width: f64, height: f64) -> String {
        let area = Rect { left: 42.0, top: 36.0, right: width - 22.0, bottom: height - 44.0 };
        let plot = Plot::new(self, area);
        let mut svg = format!(
            "<svg class=\"{class}\" viewBox=\"0 0 {width} {height}\" role=\"img\" \
             aria-label=\"Accuracy against cost. The table below has the figures.\">\n{}",
            plot.axes()
        );
        for (class, share) in [("target", Some(self.target)), ("floor", self.floor)] {
            if let Some(y) = share.map(|share| plot.y(share)) {
                svg += &line(class, (area.left, y), (area.right, y));
            }
        }
        let at = |point: &Point| (plot.x(point.usd), plot.y(point.rate.share()));
        for pair in self.frontier().windows(2) {
            svg += &line("frontier", at(pair[0]), at(pair[1]));
        }
        for point in &self.points {
            let (x, (low, high)) = (plot.x(point.usd), point.rate.interval());
            svg += &line("whisker", (x, plot.y(low)), (x, plot.y(high)));
        }
        // The choice, and then the frontier, get the best places.
        let frontier: Vec<_> = self.frontier().iter().map(|point| point.number).collect();
        let mut points: Vec<_> = self.points.iter().collect();
        points.sort_by_key(|point| (!point.is_chosen, !frontier.contains(&point.number)));
        let mut space =
            FreeSpace { bounds: Rect { top: 0.0, right: width, ..area }, taken: Vec::new() };
        let fits: Vec<_> = points.iter().map(|point| space.take_exactly(at(point))).collect();
        let place =
            |(point, fits): (&&Point, bool)| if fits { at(point) } else { space.near(at(point)) };
        let places: Vec<_> = points.iter().zip(fits).map(place).collect();
        for (point, &place) in points.iter().zip(&places).filter(|(it, place)| at(it) != **place) {
            let (x, y) = at(point);
            svg += &line("leader", (x, y), place);
            svg += &format!("<circle class=\"exact\" cx=\"{x:.1}\" cy=\"{y:.1}\" r=\"2\"/>\n");
        }
        for (point, &place) in points.iter().zip(&places).filter(|_| class == "wide") {
            svg.extend(point.label(place, frontier.contains(&point.number), &mut space));
        }
        svg.extend(points.iter().zip(places).rev().map(|(point, place)| point.mark(place)));
        svg + "</svg>"
    }
}

impl Point {
    fn class(&self) -> &'static str {
        match (self.is_chosen, self.is_cascade) {
            (true, _) => "chosen",
            (false, true) => "cascade",
            (false, false) => "single",
        }
    }

    fn mark(&self, (x, y): (f64, f64)) -> String {
        let corner = if self.is_cascade { 4 } else { 10 };
        format!(
            "<g class=\"mark {}\" transform=\"translate({x:.1} {y:.1})\"><title>{}: {}</title>\
             <rect x=\"-10\" y=\"-10\" width=\"20\" height=\"20\" rx=\"{corner}\"/>\
             <text y=\"4\" text-anchor=\"middle\">{}</text></g>\n",
            self.class(),
            escape(&self.name),
            self.rate,
            self.number
        )
    }

    /// Its name, if that fits right beside it. The frontier rises to the right, so the names on it
    /// go above and to the left, or below and to the right.
    fn label(
        &self,
        (x, y): (f64, f64),
        is_on_frontier: bool,
        space: &mut FreeSpace,
    ) -> Option<String> {
        let mut name: String = self.name.chars().take(LONGEST_LABEL).collect();
        if name.len() < self.name.len() {
            name.push('…');
        }
        let width = CHAR * name.chars().count() as f64;
        let offsets: [(f64, f64); 2] = if is_on_frontier {
            [(-11.0, -15.0), (11.0, 15.0)]
        } else {
            [(13.0, 0.0), (11.0, 15.0)]
        };
        let (across, down) = offsets.into_iter().find(|(across, down)| {
            let centre = (x + across + across.signum() * width / 2.0, y + down);
            space.take(Rect::around(centre, width, LINE - 1.0))
        })?;
        Some(format!(
            "<text class=\"label {}\" x=\"{:.1}\" y=\"{:.1}\" text-anchor=\"{}\">{}</text>\n",
            self.class(),
            x + across,
            y + down + 4.0,
            if across > 0.0 { "start" } else { "end" },
            escape(&name)
        ))
    }
}

/// What is left of the drawing for marks and names.
struct FreeSpace {
    bounds: Rect,
    taken: Vec<Rect>,
}

impl FreeSpace {
    fn take(&mut self, rect: Rect) -> bool {
        let is_free = self.bounds.holds(rect) && !self.taken.iter().any(|other| other.meets(rect));
        self.taken.extend(is_free.then_some(rect));
        is_free
    }

    /// Takes room for a mark, which may stand on an axis but not on another mark.
    fn take_exactly(&mut self, exact: (f64, f64)) -> bool {
        let rect = Rect::around(exact, MARK, MARK);
        let is_free = !self.taken.iter().any(|other| other.meets(rect));
        self.taken.extend(is_free.then_some(rect));
        is_free
    }

    /// The nearest free place for a mark that did not fit.
    fn near(&mut self, exact: (f64, f64)) -> (f64, f64) {
        let ways = [
            (1.0, 0.0),
            (1.0, -1.0),
            (1.0, 1.0),
            (0.0, 1.0),
            (0.0, -1.0),
            (-1.0, 1.0),
            (-1.0, 0.0),
        ];
        let mut places = [18.0, 24.0, 36.0, 48.0, 72.0].into_iter().flat_map(|far: f64| {
            ways.map(|(across, down): (f64, f64)| (exact.0 + across * far, exact.1 + down * far))
        });
        places.find(|place| self.take(Rect::around(*place, MARK, MARK))).unwrap_or(exact)
    }
}

impl Plot {
    fn new(chart: &Chart, area: Rect) -> Self {
        let lows = chart.points.iter().map(|point| point.rate.interval().0);
        let lowest = lows.chain(chart.floor).fold(chart.target, f64::min);
        let costs = || chart.points.iter().map(|point| point.usd);
        let (least, most) = (costs().fold(f64::MAX, f64::min), costs().fold(0.0, f64::max));
        let is_logarithmic = least > 0.0 && most / least >= 10.0;
        let ticks = if is_logarithmic {
            let (first, last) = (least.log10().ceil() as i32 - 1, most.log10().floor() as i32 + 1);
            let steps: &[f64] = match (last - first <= 3, area.right - area.left > 500.0) {
                (true, true) => &[1.0, 2.0, 5.0],
                (true, false) => &[1.0, 3.0],
                (false, _) => &[1.0],
            };
            let all = (first..last).flat_map(|n| steps.iter().map(move |it| it * 10f64.powi(n)));
            let all: Vec<_> = all.chain([10f64.powi(last)]).collect();
            let start = all.iter().rposition(|tick| *tick < least).unwrap_or(0);
            let end = all.iter().position(|tick| *tick > most).unwrap_or(all.len() - 1);
            all[start..=end].to_vec()
        } else {
            let rough = if most > 0.0 { most * 1.1 / 5.0 } else { 0.2 };
            let unit = 10f64.powf(rough.log10().floor());
            let step =
                [1.0, 2.0, 5.0].into_iter().find(|it| it * unit >= rough).unwrap_or(10.0) * unit;
            (0..=(rough * 5.0 / step).ceil() as u32).map(|n| f64::from(n) * step).collect()
        };
        let least_share = (((lowest - 0.01) * 10.0).floor() / 10.0).clamp(0.0, 0.9);
        Self { area, least_share, is_logarithmic, ticks }
    }

    fn x(&self, usd: f64) -> f64 {
        let scale = |usd: f64| if self.is_logarithmic { usd.ln() } else { usd };
        let (first, last) = (scale(self.ticks[0]), scale(self.ticks[self.ticks.len() - 1]));
        self.area.left + (scale(usd) - first) / (last - first) * (self.area.right - self.area.left)
    }

    fn y(&self, share: f64) -> f64 {
        let down = (1.0 - share) / (1.0 - self.least_share);
        self.area.top + down.clamp(0.0, 1.0) * (self.area.bottom - self.area.top)
    }

    fn axes(&self) -> String {
        let Rect { left, right, bottom, .. } = self.area;
        let text = |(x, y): (f64, f64), anchor: &str, words: &str| {
            format!("<text x=\"{x:.1}\" y=\"{y:.1}\" text-anchor=\"{anchor}\">{words}</text>\n")
        };
        let least = (self.least_share * 100.0).round() as u32;
        let mut svg = line("axis", (left, bottom), (right, bottom));
        for percent in (least..=100).rev().step_by(if least < 40 { 20 } else { 10 }) {
            let y = self.y(f64::from(percent) / 100.0);
            svg += &line("rule", (left, y), (right, y));
            svg += &text((left - 8.0, y + 4.0), "end", &format!("{percent}%"));
        }
        for &tick in &self.ticks {
            let x = self.x(tick);
            svg += &line("axis", (x, bottom), (x, bottom + 4.0));
            let exact = format!("${tick:.9}");
            let short = exact.trim_end_matches('0').trim_end_matches('.');
            let cents =
                if short.rsplit_once('.').is_some_and(|it| it.1.len() == 1) { "0" } else { "" };
            svg += &text((x, bottom + 18.0), "middle", &format!("{short}{cents}"));
        }
        let scale = if self.is_logarithmic { " (log scale)" } else { "" };
        svg + &text(
            ((left + right) / 2.0, bottom + 38.0),
            "middle",
            &format!("Cost per 1,000 runs{scale}"),
        )
    }
}

impl Rect {
    fn around((x, y): (f64, f64), width: f64, height: f64) -> Self {
        let (across, down) = (width / 2.0, height / 2.0);
        Self { left: x - across, top: y - down, right: x + across, bottom: y + down }
    }

    fn meets(self, other: Self) -> bool {
        let across = self.left < other.right && other.left < self.right;
        across && self.top < other.bottom && other.top < self.bottom
    }

    fn holds(self, other: Self) -> bool {
        let across = self.left <= other.left && other.right <= self.right;
        across && self.top <= other.top && other.bottom <= self.bottom
    }
}

fn line(class: &str, (x1, y1): (f64, f64), (x2, y2): (f64, f64)) -> String {
    format!(
        "<line class=\"{class}\" x1=\"{x1:.1}\" y1=\"{y1:.1}\" x2=\"{x2:.1}\" y2=\"{y2:.1}\"/>\n"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_point_is_inside_the_axes_whatever_the_costs() {
        let area = Rect { left: 40.0, top: 20.0, right: 900.0, bottom: 300.0 };
        let costs: [&[f64]; 6] =
            [&[0.0], &[0.0, 3.0], &[1.0, 10.0], &[0.5, 0.5], &[1e-9, 9e9], &[0.31, 2.0, 47.0]];
        for costs in costs {
            let point = |(n, &usd): (usize, &f64)| Point {
                number: n + 1,
                name: "m".into(),
                usd,
                rate: Rate { right: n as u64, of: 2 },
                is_chosen: false,
                is_cascade: false,
            };
            let points = costs.iter().enumerate().map(point).collect();
            let chart = Chart { points, target: 1.0, floor: None };
            let plot = Plot::new(&chart, area);
            let xs: Vec<_> = costs.iter().map(|usd| plot.x(*usd)).collect();
            assert!(xs.is_sorted() && xs.iter().all(|x| (40.0..=900.0).contains(x)), "{costs:?}");
            assert_eq!((plot.y(1.0), plot.y(0.0)), (20.0, 300.0));
            assert!(!chart.figure().contains("NaN"));
        }
    }
}
