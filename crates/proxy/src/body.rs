//! Reading a body whole, within a limit that holds for its decompressed size too.

use std::io::Read;
use std::time::Duration;

use axum::body::Body;
use axum::http::{HeaderMap, StatusCode};
use bytes::Bytes;
use parchin_core::json::MAX_BYTES;
use parchin_http::header_text;

use crate::problem::Problem;

const UPLOAD_TIMEOUT: Duration = Duration::from_secs(300);
/// Below this size, work on a body is done on the async thread itself.
const SMALL: usize = 32 * 1024;

/// A request's body, decompressed.
pub(crate) async fn read(headers: &HeaderMap, body: Body) -> Result<Bytes, Problem> {
    let too_large = || {
        let message =
            format!("the body is larger than the limit of {} MiB; send less", MAX_BYTES >> 20);
        Problem::new(StatusCode::PAYLOAD_TOO_LARGE, "too_large", message)
    };
    if header_text(headers, "content-length").and_then(|length| length.parse().ok())
        > Some(MAX_BYTES)
    {
        return Err(too_large());
    }
    let bytes = tokio::time::timeout(UPLOAD_TIMEOUT, axum::body::to_bytes(body, MAX_BYTES)).await;
    let bytes = bytes
        .map_err(|_| Problem::invalid("the body did not arrive in time"))?
        .map_err(|_| too_large())?;
    let Some(encoding) = header_text(headers, "content-encoding").map(str::to_ascii_lowercase)
    else {
        return Ok(bytes);
    };
    let damaged = |error| Problem::invalid(format!("the body cannot be decompressed: {error}"));
    let decoder: Box<dyn Read> = match encoding.as_str() {
        "identity" => return Ok(bytes),
        "gzip" | "x-gzip" => Box::new(flate2::read::MultiGzDecoder::new(&*bytes)),
        "deflate" => Box::new(flate2::read::ZlibDecoder::new(&*bytes)),
        "zstd" => Box::new(zstd::Decoder::new(&*bytes).map_err(damaged)?),
        _ => {
            let message = "the body's Content-Encoding must be gzip, deflate, zstd or none";
            return Err(Problem::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "encoding", message));
        }
    };
    let mut plain = Vec::new();
    tokio::task::block_in_place(|| decoder.take(MAX_BYTES as u64 + 1).read_to_end(&mut plain))
        .map_err(damaged)?;
    if plain.len() > MAX_BYTES { Err(too_large()) } else { Ok(plain.into()) }
}

/// Runs `work` on `bytes` of input without holding up other requests.
pub(crate) fn work_on<T>(bytes: usize, work: impl FnOnce() -> T) -> T {
    if bytes < SMALL { work() } else { tokio::task::block_in_place(work) }
}
