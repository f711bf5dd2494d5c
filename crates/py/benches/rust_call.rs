//! The Rust side of `bench/python_call.py`: guarded calls, timed in the batches that it asks for.
//!
//! Its arguments are a policy file, a store's folder and the tool's result. Each line on stdin is a
//! number of calls, and is answered with the nanoseconds that each took.

use std::error::Error;
use std::time::Instant;

use parchin::{Admission, Call, Guard, Output, Source, Store};
use serde_json::json;

fn main() -> Result<(), Box<dyn Error>> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let [policy, home, result] = &args[..] else {
        eprintln!("This is one half of a benchmark: run `python3 bench/python_call.py`.");
        return Ok(());
    };
    let guard = Guard::new(Store::open(home)?, &Source::from_file(policy)?)?;
    let mut number = 0;
    for line in std::io::stdin().lines() {
        let mut times = Vec::new();
        for _ in 0..line?.parse::<u32>()? {
            number += 1;
            let start = Instant::now();
            let args = json!({"query": "opening hours", "page": number});
            let Admission::Permit(permit) = guard.admit(Call::new("bench", "search", args))? else {
                return Err("the call was refused".into());
            };
            std::hint::black_box(guard.settle(permit.finish(Output::new(json!(result))))?);
            times.push(start.elapsed().as_nanos() as u64);
        }
        println!("{}", json!(times));
    }
    Ok(())
}
