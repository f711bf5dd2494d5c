//! A model request's hold fits its budget, and the bytes that are sent are the body that was judged.

use std::sync::LazyLock;

use parchin_core::json;
use parchin_core::money::prompt::{Measure, bound};
use parchin_core::money::reserve::{Demand, Limits, Plan, Room, plan};
use parchin_core::money::{AS_OF, Prices};

use crate::wire::{Api, Request, content};

static PRICES: LazyLock<Prices> = LazyLock::new(Prices::default);

pub fn check(text: &str) {
    let Ok(body) = json::parse(text) else { return };
    let tariff = PRICES.tariff("gpt-6-luna", AS_OF).unwrap();
    let limits = Limits { usd: "0.01".parse().ok(), ..Limits::default() };
    for api in Api::all() {
        let Ok(mut request) = Request::new(api, text.to_owned().into(), body.clone()) else {
            return;
        };
        (api.answer_calls)(&mut request, &["stopped".into()], "No.");
        (api.withhold)(&mut request, "file_search");
        let (pieces, results) = request.prompt();
        let input = bound(&pieces, request.model(), Measure::Bytes).unwrap_or(1_000);
        let changes = results.iter().map(|result| {
            content::restore(api, result.content, &content::neutral(result.content));
            (result.pointer.clone(), content::restore(api, result.content, &"Screened.".into()))
        });
        for (pointer, screened) in changes.collect::<Vec<_>>() {
            request.replace(&pointer, screened.clone());
            assert_eq!(request.body().pointer(&pointer), Some(&screened));
        }
        let (demand, room) =
            (Demand { input, ..request.demand() }, Room { now: limits, later: limits });
        if let Ok(Plan::Send(grant)) = plan(&demand, Some(&tariff), room) {
            assert_eq!(limits.exceeded_by(grant.hold), None);
            request.keep_to(&grant);
        }
        (api.ask_for_usage)(&mut request);
        let sent = request.to_bytes(None).unwrap();
        assert_eq!(json::parse(str::from_utf8(&sent).unwrap()).unwrap(), *request.body());
    }
}
