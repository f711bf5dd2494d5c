//! What goes into a statement, and what comes out of a query.

use std::borrow::Cow;

use jiff::Timestamp;
use rusqlite::types::{FromSql, ValueRef};

use super::StoreError;
use crate::{Error, Result};

/// A parameter. A null has a type too, which PostgreSQL cannot always work out.
#[derive(Clone, Copy)]
pub(crate) enum Value<'a> {
    Integer(Option<i64>),
    Text(Option<&'a str>),
    Blob(Option<&'a [u8]>),
}

/// Something that can be a parameter.
pub(crate) trait Param {
    fn value(&self) -> Value<'_>;
}

/// A parameter whose type is known without a value.
pub(crate) trait Nullable: Param {
    const NULL: Value<'static>;
}

/// All of a statement's parameters: `()`, an array of one type, or [`params!`].
pub(crate) trait Params {
    fn with<T>(&self, run: impl FnOnce(&[&dyn Param]) -> T) -> T;
}

/// Parameters of several types.
macro_rules! params {
    ($($param:expr),* $(,)?) => {
        &[$(&$param as &dyn $crate::store::Param),*] as &[&dyn $crate::store::Param]
    };
}
pub(crate) use params;

macro_rules! param {
    ($kind:ident, |$this:ident| $value:expr, $($type:ty),+) => {$(
        impl Param for $type {
            fn value(&self) -> Value<'_> {
                let $this = self;
                Value::$kind(Some($value))
            }
        }
        impl Nullable for $type {
            const NULL: Value<'static> = Value::$kind(None);
        }
    )+};
}
param!(Integer, |number| *number, i64);
param!(Integer, |number| (*number).into(), bool, u8, u32);
param!(Integer, |count| (*count).try_into().unwrap_or(i64::MAX), u64, usize);
param!(Text, |text| text, str, String, Cow<'_, str>);
param!(Blob, |bytes| &bytes[..], [u8; 16], [u8; 32], Vec<u8>);

impl<T: Param + ?Sized> Param for &T {
    fn value(&self) -> Value<'_> {
        T::value(self)
    }
}

impl<T: Nullable + ?Sized> Nullable for &T {
    const NULL: Value<'static> = T::NULL;
}

impl<T: Nullable> Param for Option<T> {
    fn value(&self) -> Value<'_> {
        self.as_ref().map_or(T::NULL, T::value)
    }
}

impl Params for &[&dyn Param] {
    fn with<T>(&self, run: impl FnOnce(&[&dyn Param]) -> T) -> T {
        run(self)
    }
}

impl<P: Param, const N: usize> Params for [P; N] {
    fn with<T>(&self, run: impl FnOnce(&[&dyn Param]) -> T) -> T {
        run(&self.each_ref().map(|param| param as &dyn Param))
    }
}

impl Params for () {
    fn with<T>(&self, run: impl FnOnce(&[&dyn Param]) -> T) -> T {
        run(&[])
    }
}

/// One row of a query.
pub(crate) enum Row<'a> {
    Sqlite(&'a rusqlite::Row<'a>),
    Fetched(&'a [rusqlite::types::Value]),
}

impl Row<'_> {
    pub fn get<T: FromSql>(&self, column: usize) -> Result<T> {
        T::column_result(self.at(column)?).map_err(damaged(column))
    }

    pub fn text(&self, column: usize) -> Result<&str> {
        self.at(column)?.as_str().map_err(damaged(column))
    }

    pub fn optional_text(&self, column: usize) -> Result<Option<&str>> {
        self.at(column)?.as_str_or_null().map_err(damaged(column))
    }

    pub fn blob(&self, column: usize) -> Result<&[u8]> {
        self.at(column)?.as_blob().map_err(damaged(column))
    }

    pub fn time(&self, column: usize) -> Result<Timestamp> {
        Timestamp::from_millisecond(self.get(column)?).map_err(damaged(column))
    }

    /// A null reads as JSON's own.
    pub fn json<T: serde::de::DeserializeOwned>(&self, column: usize) -> Result<T> {
        serde_json::from_str(self.optional_text(column)?.unwrap_or("null")).map_err(damaged(column))
    }

    fn at(&self, column: usize) -> Result<ValueRef<'_>> {
        let value = match self {
            Self::Sqlite(row) => row.get_ref(column).ok(),
            Self::Fetched(row) => row.get(column).map(ValueRef::from),
        };
        value.ok_or("there is no such column").map_err(damaged(column))
    }
}

fn damaged<E: std::fmt::Display>(column: usize) -> impl FnOnce(E) -> Error {
    move |error| {
        Error::Store(StoreError {
            cause: format!("column {column} of a row cannot be read: {error}"),
            advice: "Something else has changed the store; run `parchin log verify`",
        })
    }
}
