//! Who is at the other end of a loopback connection. Any user of a machine can reach its loopback ports.

use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::fs::MetadataExt;

pub struct Peer {
    /// The peer's end, and this one.
    ends: Option<(SocketAddr, SocketAddr)>,
}

impl Peer {
    pub(crate) fn of<T>(request: &tonic::Request<T>) -> Self {
        Self { ends: request.remote_addr().zip(request.local_addr()) }
    }

    pub(crate) fn at(socket: &tokio::net::TcpStream) -> Self {
        Self { ends: socket.peer_addr().ok().zip(socket.local_addr().ok()) }
    }

    /// Whether it is the user who runs this process. Only Linux tells.
    pub fn is_same_user(&self) -> Option<bool> {
        let (me, (SocketAddr::V4(peer), SocketAddr::V4(local))) =
            (std::fs::metadata("/proc/self").ok()?.uid(), self.ends?)
        else {
            return None;
        };
        let listed = |ip: &Ipv4Addr, port| format!("{:08X}:{port:04X}", u32::from_ne_bytes(ip.octets()));
        let (from, to) = (listed(peer.ip(), peer.port()), listed(local.ip(), local.port()));
        // A client may reach an IPv4 address from an IPv6 socket.
        let mapped = format!("{:016X}{:08X}", 0, u32::from_ne_bytes([0, 0, 0xff, 0xff]));
        let tables = [("/proc/net/tcp6", mapped.as_str()), ("/proc/net/tcp", "")];
        let owner = tables.into_iter().find_map(|(table, prefix)| {
            owner(&std::fs::read_to_string(table).ok()?, &format!("{prefix}{from}"), &format!("{prefix}{to}"))
        });
        Some(owner == Some(me))
    }
}

/// The kernel lists a socket that has been closed as root's, so only an established one counts.
fn owner(table: &str, from: &str, to: &str) -> Option<u32> {
    table.lines().find_map(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [_, local, remote, "01", _, _, _, uid, ..] if (local, remote) == (from, to) => uid.parse().ok(),
        _ => None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_owner_is_that_of_the_clients_established_socket() {
        let table = "\
            0: 0100007F:1FA3 0100007F:D431 01 00000000:00000000 00:00000000 00000000  1000 0 51 1\n\
            1: 0100007F:D431 0100007F:1FA3 01 00000000:00000000 00:00000000 00000000  1001 0 52 1\n\
            2: 0100007F:D432 0100007F:1FA3 05 00000000:00000000 00:00000000 00000000     0 0 0 1\n";
        assert_eq!(owner(table, "0100007F:D431", "0100007F:1FA3"), Some(1001));
        assert_eq!(owner(table, "0100007F:D432", "0100007F:1FA3"), None);
    }
}
