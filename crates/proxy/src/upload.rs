//! A request's body that knows whether all of it has left.
//!
//! A provider cannot run a request of which it has only a part, so a connection that fails before
//! then costs nothing. The last bytes count as gone once the connection has taken them.

use std::convert::Infallible;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll};

use bytes::Bytes;
use hyper::body::{Body, Frame, SizeHint};

/// The connection takes a part only when it has room for more.
const PART_BYTES: usize = 64 * 1024;

/// How far the sending of a body has come.
#[derive(Clone, Default)]
pub(crate) struct Upload(Arc<AtomicBool>);

struct Parts {
    rest: Bytes,
    upload: Upload,
}

impl Upload {
    /// The body to send, and its progress.
    pub fn of(bytes: Bytes) -> (reqwest::Body, Self) {
        let upload = Self::default();
        (reqwest::Body::wrap(Parts { rest: bytes, upload: upload.clone() }), upload)
    }

    /// Whether the provider may have all of the body.
    pub fn is_complete(&self) -> bool {
        self.0.load(Ordering::Acquire)
    }
}

impl Body for Parts {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        let length = self.rest.len().min(PART_BYTES);
        let part = self.rest.split_to(length);
        self.upload.0.store(self.rest.is_empty(), Ordering::Release);
        Poll::Ready((length > 0).then(|| Ok(Frame::data(part))))
    }

    fn is_end_stream(&self) -> bool {
        self.rest.is_empty()
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.rest.len() as u64)
    }
}
