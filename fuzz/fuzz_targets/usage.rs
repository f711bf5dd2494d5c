//! A saved reply is never free, costs no less for one more token, and is read alike with CRLF.
#![no_main]

use std::sync::LazyLock;

use parchin_core::money::{AS_OF, Prices, Usd};
use parchin_fuzz::wire::saved::{self, Saved};

static PRICES: LazyLock<Prices> = LazyLock::new(Prices::default);

fn read(text: &str) -> Option<Vec<Saved>> {
    let mut all = Vec::new();
    saved::read(text, |_, saved| all.push(saved)).ok().map(|()| all)
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    let all = read(text);
    if !text.contains('\r') {
        assert_eq!(read(&text.replace('\n', "\r\n")), all);
    }
    for saved in all.into_iter().flatten() {
        let Saved::Reply(reply) = saved else { continue };
        let Ok(mut bill) = reply.bill else { continue };
        let usage = bill.usage();
        assert!(usage.all_input() > 0 && usage.reasoning <= usage.output);
        let Ok(cost) = PRICES.cost("gpt-6-astra", &bill, AS_OF) else { continue };
        assert!(cost.usd > Usd::ZERO);
        bill.passes[0].1.output += 1;
        assert!(PRICES.cost("gpt-6-astra", &bill, AS_OF).unwrap().usd >= cost.usd);
    }
});
