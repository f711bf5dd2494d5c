//! A name server for programs that ignore the proxy's variables.
//!
//! It looks nothing up. Each name gets a loopback address of its own, so that a connection to that address says which
//! name was meant, and can be judged like one at the proxy.

use std::net::{IpAddr, Ipv4Addr, UdpSocket};
use std::sync::{Mutex, PoisonError};

/// The names' addresses start here.
const FIRST: Ipv4Addr = Ipv4Addr::new(127, 77, 0, 1);
const MAX_NAMES: usize = 10_000;
/// The length of a message's header, after which its question starts (RFC 1035, section 4.1).
const HEADER: usize = 12;

/// The names that have been asked for, in the order of their addresses.
#[derive(Default)]
pub(super) struct Names(Mutex<Vec<String>>);

impl Names {
    pub fn at(&self, address: IpAddr) -> Option<String> {
        let IpAddr::V4(address) = address else { return None };
        let index = address.to_bits().checked_sub(FIRST.to_bits())?;
        self.0.lock().unwrap_or_else(PoisonError::into_inner).get(index as usize).cloned()
    }

    /// Answers until the socket is shut down.
    pub fn serve(&self, socket: &UdpSocket) {
        let mut query = [0; 512];
        while let Ok((length @ 1.., client)) = socket.recv_from(&mut query) {
            self.reply(&query[..length]).map(|reply| socket.send_to(&reply, client));
        }
    }

    fn reply(&self, query: &[u8]) -> Option<Vec<u8>> {
        let (mut labels, mut at) = (Vec::new(), HEADER);
        while let length @ 1..=63 = usize::from(*query.get(at)?) {
            labels.push(String::from_utf8_lossy(query.get(at + 1..at + 1 + length)?));
            at += 1 + length;
        }
        let question = query.get(HEADER..at + 5)?;
        let address = self.address_of(&labels.join("."));
        let answer = address.filter(|_| question.ends_with(&[0, 1, 0, 1]));
        let no_such_name = if address.is_none() { 3 } else { 0 };
        let header = [0x85, 0x80 | no_such_name, 0, 1, 0, answer.is_some().into(), 0, 0, 0, 0];
        let mut reply = [&query[..2], &header, question].concat();
        if let Some(address) = answer {
            // The question's name again, an IPv4 address, good for a minute.
            reply.extend([0xc0, HEADER as u8, 0, 1, 0, 1, 0, 0, 0, 60, 0, 4]);
            reply.extend(address.octets());
        }
        Some(reply)
    }

    fn address_of(&self, name: &str) -> Option<Ipv4Addr> {
        let (name, _) = crate::egress::authority(name)?;
        match name.rsplit_once('.')?.1 {
            "localhost" => return Some(Ipv4Addr::LOCALHOST),
            "arpa" | "invalid" => return None,
            _ => {}
        }
        let mut names = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let index = names.iter().position(|known| *known == name).unwrap_or(names.len());
        if index == names.len() {
            (index < MAX_NAMES).then(|| names.push(name))?;
        }
        Some(Ipv4Addr::from_bits(FIRST.to_bits() + index as u32))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ask(names: &Names, name: &[u8], kind: u8) -> Vec<u8> {
        let query = [&[7, 7, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0], name, &[0, 0, kind, 0, 1]].concat();
        names.reply(&query).unwrap()
    }

    #[test]
    fn each_name_has_one_address_that_leads_back_to_it() {
        let names = Names::default();
        assert!(ask(&names, b"\x01a\x07example", 1).ends_with(&[127, 77, 0, 1]));
        assert!(ask(&names, b"\x01b\x07example", 1).ends_with(&[127, 77, 0, 2]));
        assert!(ask(&names, b"\x01A\x07Example", 1).ends_with(&[127, 77, 0, 1]));
        assert_eq!(names.at([127, 77, 0, 2].into()).unwrap(), "b.example");
        assert_eq!(ask(&names, b"\x01a\x07example", 28)[3..8], [0x80, 0, 1, 0, 0]);
        assert_eq!(ask(&names, b"\x01a\x07invalid", 1)[3], 0x83);
        assert_eq!(names.reply(&[0; 13]), None);
    }
}
