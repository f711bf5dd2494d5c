//! Python values as JSON.
//!
//! The built-in types are read here, where no Python code can run and change them meanwhile. A
//! value that holds anything else goes to `parchin._values`, and comes back as text.

use parchin::Json;
use parchin_core::json::{self, MAX_BYTES, MAX_DEPTH};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyFloat, PyInt, PyList, PyString};
use serde_json::value::RawValue;
use serde_json::{Map, Number, Value};

use crate::error::invalid;

/// What each value counts towards [`MAX_BYTES`], so that a list which holds itself twice ends.
const VALUE_BYTES: usize = 16;

/// A tool's input schema, compiled on first use.
#[pyclass(frozen, module = "parchin._native")]
pub struct Schema(pub parchin::Schema);

#[pymethods]
impl Schema {
    #[new]
    fn new(schema: &Bound<'_, PyAny>) -> PyResult<Self> {
        Ok(Self(parchin::Schema::new(arguments(schema)?.into_value())))
    }
}

/// A call's arguments, which must be JSON exactly.
pub fn arguments(value: &Bound<'_, PyAny>) -> PyResult<Json> {
    convert(value, "dump_arguments")
}

/// A tool's result, as near as JSON comes to what a model would read of it.
pub fn result(value: &Bound<'_, PyAny>) -> PyResult<Json> {
    convert(value, "dump_result")
}

/// The JSON text of a value.
pub fn text(value: &impl serde::Serialize) -> String {
    Box::<str>::from(json::to_raw(value)).into()
}

fn convert(value: &Bound<'_, PyAny>, fallback: &str) -> PyResult<Json> {
    let mut reader = Reader { bytes: 0 };
    if let Some(value) = reader.read(value, 1) {
        return Ok(value.into());
    }
    if reader.bytes <= MAX_BYTES {
        let module = value.py().import("parchin._values")?;
        let text: String = module.call_method1(fallback, (value,))?.extract()?;
        if text.len() <= MAX_BYTES {
            return Json::from_raw(RawValue::from_string(text).map_err(invalid)?).map_err(invalid);
        }
    }
    let (mebibytes, values) = (MAX_BYTES >> 20, MAX_BYTES / VALUE_BYTES);
    Err(invalid(format!("this is over the limit of {mebibytes} MiB or {values} values; use less")))
}

struct Reader {
    bytes: usize,
}

impl Reader {
    fn read(&mut self, value: &Bound<'_, PyAny>, depth: usize) -> Option<Value> {
        self.count(VALUE_BYTES)?;
        if value.is_exact_instance_of::<PyString>() {
            self.string(value).map(Value::String)
        } else if let Ok(dict) = value.cast_exact::<PyDict>() {
            let mut members = Map::new();
            (depth < MAX_DEPTH).then_some(())?;
            for (key, member) in dict.iter() {
                members.insert(self.string(&key)?, self.read(&member, depth + 1)?);
            }
            Some(Value::Object(members))
        } else if let Ok(list) = value.cast_exact::<PyList>() {
            (depth < MAX_DEPTH).then_some(())?;
            let items = list.iter().map(|item| self.read(&item, depth + 1));
            items.collect::<Option<Vec<_>>>().map(Value::Array)
        } else if value.is_exact_instance_of::<PyInt>() {
            value.extract::<i64>().ok().map(Value::from)
        } else if let Ok(flag) = value.cast_exact::<PyBool>() {
            Some(Value::Bool(flag.is_true()))
        } else if let Ok(number) = value.cast_exact::<PyFloat>() {
            Number::from_f64(number.value()).map(Value::Number)
        } else {
            value.is_none().then_some(Value::Null)
        }
    }

    fn string(&mut self, value: &Bound<'_, PyAny>) -> Option<String> {
        let text = value.cast_exact::<PyString>().ok()?.to_str().ok()?;
        self.count(text.len())?;
        Some(text.to_owned())
    }

    fn count(&mut self, bytes: usize) -> Option<()> {
        self.bytes = self.bytes.saturating_add(bytes);
        (self.bytes <= MAX_BYTES).then_some(())
    }
}
