//! `parchin._native`, the compiled part of the Python package. It translates, and decides nothing.
//!
//! The package in `python/parchin` checks arguments and gives results their types, and
//! `_native.pyi` there describes this module. A call and its result cross as Python objects, since
//! their speed matters; everything else crosses as JSON text.

mod cap;
mod cost;
mod error;
mod gate;
mod guard;
mod injection;
mod permit;
mod process;
mod proposal;
mod shared;
mod value;

use pyo3::prelude::*;

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("VERSION", env!("CARGO_PKG_VERSION"))?;
    module.add_class::<guard::Guard>()?;
    module.add_class::<injection::Layers>()?;
    module.add_class::<permit::Permit>()?;
    module.add_class::<proposal::Proposal>()?;
    module.add_class::<value::Schema>()?;
    module.add_function(wrap_pyfunction!(cost::cost, module)?)?;
    module.add_function(wrap_pyfunction!(guard::pager_schema, module)?)?;
    module.add_function(wrap_pyfunction!(process::before_fork, module)?)?;
    module.add_function(wrap_pyfunction!(process::after_fork, module)?)
}
