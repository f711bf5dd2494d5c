//! One connection to PostgreSQL, as blocking calls with a deadline.
//!
//! The client is asynchronous, and runs on a thread of its own, so that the store works the same
//! inside any runtime or none.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::error::Error;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use rusqlite::types::Value as Field;
use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;
use tokio_postgres::error::Severity;
use tokio_postgres::types::{FromSql, ToSql, Type};
use tokio_postgres::{Client, SimpleQueryMessage, Statement};

use super::address::Address;
use super::{ADVICE, dialect};
use crate::store::sql::{Param, StoreError, Value};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Longer than the wait for the lock, so that the server's own reason comes first.
const STATEMENT_TIMEOUT: Duration = Duration::from_secs(15);
const MAX_STATEMENTS: usize = 256;

type Result<T, E = StoreError> = std::result::Result<T, E>;
type Parameter = Box<dyn ToSql + Send + Sync>;

pub(super) struct Link {
    thread: Thread,
    client: Arc<Client>,
    statements: RefCell<HashMap<String, Statement>>,
}

/// The thread that drives the connection. When it ends, the socket closes.
struct Thread {
    runtime: Handle,
    alive: Cell<Option<oneshot::Sender<()>>>,
    has_ended: Cell<bool>,
}

impl Link {
    pub fn open(address: &Address) -> Result<Self> {
        let thread = Thread::start().map_err(|error| failed(&error))?;
        let (config, tls) = (address.config.clone(), address.tls.clone());
        let client = thread.wait(CONNECT_TIMEOUT, async move {
            let (client, connection) = config.connect(tls).await?;
            tokio::spawn(connection);
            Ok(Arc::new(client))
        })?;
        Ok(Self { thread, client, statements: RefCell::default() })
    }

    pub fn is_open(&self) -> bool {
        !self.thread.has_ended.get() && !self.client.is_closed()
    }

    pub fn close(&self) {
        self.thread.end();
    }

    /// Runs statements that have no parameters, and returns the numbers in their last row.
    pub fn batch(&self, sql: &str) -> Result<Vec<i64>> {
        let (client, sql) = (Arc::clone(&self.client), sql.to_owned());
        let messages =
            self.thread.wait(STATEMENT_TIMEOUT, async move { client.simple_query(&sql).await })?;
        let numbers = messages.iter().rev().find_map(|message| match message {
            SimpleQueryMessage::Row(row) => {
                Some((0..row.len()).filter_map(|column| row.get(column)?.parse().ok()).collect())
            }
            _ => None,
        });
        Ok(numbers.unwrap_or_default())
    }

    pub fn execute(&self, sql: &str, params: &[&dyn Param]) -> Result<usize> {
        let (client, statement, params) = self.prepare(sql, params)?;
        let changed = async move { client.execute(&statement, &borrow(&params)).await };
        self.thread.wait(STATEMENT_TIMEOUT, changed).map(|rows| rows as usize)
    }

    pub fn query(&self, sql: &str, params: &[&dyn Param]) -> Result<Vec<Vec<Field>>> {
        let (client, statement, params) = self.prepare(sql, params)?;
        self.thread.wait(STATEMENT_TIMEOUT, async move {
            let rows = client.query(&statement, &borrow(&params)).await?;
            let fields = |row: tokio_postgres::Row| {
                (0..row.len()).map(|column| Ok(row.try_get::<_, Fetched>(column)?.0)).collect()
            };
            rows.into_iter().map(fields).collect()
        })
    }

    fn prepare(
        &self,
        sql: &str,
        params: &[&dyn Param],
    ) -> Result<(Arc<Client>, Statement, Vec<Parameter>)> {
        let (types, params): (Vec<_>, Vec<_>) =
            params.iter().map(|param| parameter(param.value())).unzip();
        let mut statements = self.statements.borrow_mut();
        if !statements.contains_key(sql) {
            let (client, text) = (Arc::clone(&self.client), dialect::statement(sql));
            let prepared = async move { client.prepare_typed(&text, &types).await };
            if statements.len() >= MAX_STATEMENTS {
                statements.clear();
            }
            statements.insert(sql.into(), self.thread.wait(STATEMENT_TIMEOUT, prepared)?);
        }
        Ok((Arc::clone(&self.client), statements[sql].clone(), params))
    }
}

impl Thread {
    fn start() -> std::io::Result<Self> {
        let ((alive, ended), (started, handle)) = (oneshot::channel(), mpsc::sync_channel(1));
        std::thread::Builder::new().name("postgres".into()).spawn(move || {
            match Builder::new_current_thread().enable_all().build() {
                Ok(runtime) => {
                    let _ = started.send(Ok(runtime.handle().clone()));
                    let _ = runtime.block_on(ended);
                }
                Err(error) => drop(started.send(Err(error))),
            }
        })?;
        let runtime = handle.recv().map_err(std::io::Error::other)??;
        Ok(Self { runtime, alive: Some(alive).into(), has_ended: false.into() })
    }

    fn end(&self) {
        self.alive.take();
        self.has_ended.set(true);
    }

    /// Ends the connection unless the server answers in time and will go on answering.
    fn wait<T: Send + 'static>(
        &self,
        time: Duration,
        work: impl Future<Output = Result<T, tokio_postgres::Error>> + Send + 'static,
    ) -> Result<T> {
        let (answer, answered) = mpsc::sync_channel(1);
        self.runtime.spawn(async move { drop(answer.send(work.await)) });
        let Ok(result) = answered.recv_timeout(time) else {
            self.end();
            let cause = format!("PostgreSQL did not answer within {} s", time.as_secs());
            return Err(StoreError { cause, advice: ADVICE });
        };
        result.map_err(|error| {
            if error.as_db_error().and_then(|it| it.parsed_severity()) != Some(Severity::Error) {
                self.end();
            }
            failed(&error)
        })
    }
}

/// A column of any type that the store's queries return.
struct Fetched(Field);

impl FromSql<'_> for Fetched {
    fn from_sql(kind: &Type, raw: &[u8]) -> Result<Self, Box<dyn Error + Sync + Send>> {
        Ok(Self(match *kind {
            Type::BOOL => bool::from_sql(kind, raw)?.into(),
            Type::INT4 => i32::from_sql(kind, raw)?.into(),
            Type::INT8 => i64::from_sql(kind, raw)?.into(),
            Type::BYTEA => raw.to_vec().into(),
            _ => dialect::unescape(str::from_utf8(raw)?).into(),
        }))
    }

    fn from_sql_null(_: &Type) -> Result<Self, Box<dyn Error + Sync + Send>> {
        Ok(Self(Field::Null))
    }

    fn accepts(kind: &Type) -> bool {
        [Type::BOOL, Type::INT4, Type::INT8, Type::BYTEA, Type::TEXT].contains(kind)
    }
}

fn parameter(value: Value) -> (Type, Parameter) {
    match value {
        Value::Integer(number) => (Type::INT8, Box::new(number)),
        Value::Text(text) => (Type::TEXT, Box::new(text.map(dialect::escape))),
        Value::Blob(bytes) => (Type::BYTEA, Box::new(bytes.map(<[u8]>::to_vec))),
    }
}

fn borrow(params: &[Parameter]) -> Vec<&(dyn ToSql + Sync)> {
    params.iter().map(|param| &**param as _).collect()
}

fn failed(error: &(dyn Error + 'static)) -> StoreError {
    StoreError { cause: format!("PostgreSQL: {}", cause_of(error)), advice: ADVICE }
}

/// Of the server's own error only the message, since its details can quote a row.
pub(super) fn cause_of(error: &(dyn Error + 'static)) -> String {
    let theirs = error.downcast_ref().and_then(tokio_postgres::Error::as_db_error);
    let chain = std::iter::successors(Some(error), |&error| error.source());
    match theirs {
        Some(theirs) => theirs.message().into(),
        None => chain.map(ToString::to_string).collect::<Vec<_>>().join(": "),
    }
}
