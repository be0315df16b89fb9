//! A seed end whose proxy dials real shoot addresses. The benchmark plays the proxy at the sockets, and the shoot at a
//! tun device.
//!
//! The kernel carries a packet between socket and device within the system call that sends it, so the sender's CPU time
//! is the packet's cost.

use std::collections::HashMap;
use std::io::{Read, Write};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpStream};
use std::time::Duration;

use etherparse::{Ipv4Header, TcpHeader};
use fastrand::Rng;
use nix::libc::EINPROGRESS;
use socket2::{Domain, Socket, Type};
use twinat_bench::forwarding::{BATCHES, Costs, DATA, FLOWS, Forwarder, Uplink, make_syn, nanos_each};
use twinat_bench::thread_cpu_time;
use twinat_bench::workload::random_address;
use twinat_lab::{Mapping, Networks, Side, packet};

use twinat_bench::rules::Rules;

const OWN_ADDRESS: IpAddr = IpAddr::V4(Ipv4Addr::new(10, 100, 23, 42));

pub struct Proxy {
    end: Forwarder,
    own_alias: IpAddr,
    shoot: Vec<Mapping>,
    rng: Rng,
    open: Vec<Flow>,
    /// The bytes that every open flow has carried in each direction.
    carried: u32,
}

/// A TCP connection. The addresses are those inside the tunnel.
struct Flow {
    stream: TcpStream,
    client: SocketAddr,
    server: SocketAddr,
    /// The sequence number of the client's first byte. The server's is 2.
    first_sequence: u32,
}

/// A TCP segment that entered the tunnel.
struct Segment {
    client: SocketAddr,
    server: SocketAddr,
    header: TcpHeader,
    payload: Vec<u8>,
}

impl Proxy {
    pub fn new(rules: Rules, networks: &Networks) -> Proxy {
        let mut end = Forwarder::new("seed-end", OWN_ADDRESS, Uplink::Tun);
        // Room for the acknowledgements and retransmissions that the sockets send between two samples.
        end.netns.ip("link set tun0 txqueuelen 8192");
        end.keep(rules.install(&end.netns, Side::Seed, networks));
        Proxy {
            end,
            own_alias: networks.seed_alias(OWN_ADDRESS),
            shoot: networks.shoot_mappings(),
            rng: Rng::with_seed(1),
            open: vec![],
            carried: 0,
        }
    }

    /// Nanoseconds for a `connect`, which sends the SYN.
    pub fn new_flows(&mut self) -> f64 {
        let spent: Duration = (0..BATCHES).map(|_| self.connect().1).sum();
        // All namespaces share one conntrack hash table. Old flows would fill it and slow every contender.
        self.end.netns.run("conntrack -F");
        nanos_each(spent)
    }

    /// Each connection carries a segment into the tunnel, and then one back.
    pub fn established(&mut self) -> Costs {
        if self.open.is_empty() {
            self.open = self.connect().0;
            for Flow { client, server, first_sequence, .. } in &self.open {
                self.end.tun.send(&packet::tcp(*server, *client, &[], |tcp| {
                    make_syn(tcp);
                    (tcp.ack, tcp.acknowledgment_number) = (true, *first_sequence);
                }));
            }
        }
        let (mut from_tunnel, mut into_tunnel) = (Duration::ZERO, Duration::ZERO);
        for _ in 0..BATCHES {
            into_tunnel += self.send_requests();
            from_tunnel += self.send_replies();
            self.carried += DATA.len() as u32;
        }
        Costs { from_tunnel: nanos_each(from_tunnel), into_tunnel: nanos_each(into_tunnel) }
    }

    fn connect(&mut self) -> (Vec<Flow>, Duration) {
        let targets: Vec<_> = (0..FLOWS).map(|_| self.target()).collect();
        let open = |_| Socket::new(Domain::IPV4, Type::STREAM.nonblocking(), None).expect("open a socket");
        let sockets: Vec<_> = self.end.netns.proxy().enter(|| (0..FLOWS).map(open).collect());
        let spent = cpu_time_of(|| {
            for (socket, (real, _)) in sockets.iter().zip(&targets) {
                let outcome = socket.connect(&(*real).into()).map_err(|error| error.raw_os_error());
                assert_eq!(outcome, Err(Some(EINPROGRESS)));
            }
        });
        let syns: HashMap<_, _> = self.drain().into_iter().map(|syn| ((syn.client, syn.server), syn.header)).collect();
        let flow = |(socket, (_, server)): (Socket, (_, SocketAddr))| {
            let stream = TcpStream::from(socket);
            stream.set_nodelay(true).expect("set TCP_NODELAY");
            // Source NAT keeps the port, since no other flow has these addresses.
            let client = SocketAddr::new(self.own_alias, stream.local_addr().expect("a bound socket").port());
            let syn = syns.get(&(client, server)).filter(|header| header.syn).expect("a SYN was not translated");
            Flow { stream, client, server, first_sequence: syn.sequence_number.wrapping_add(1) }
        };
        (sockets.into_iter().zip(targets).map(flow).collect(), spent)
    }

    /// The real address and the alias of a random host in a random range.
    fn target(&mut self) -> (SocketAddr, SocketAddr) {
        let mapping = self.shoot[self.rng.usize(..self.shoot.len())];
        let alias = random_address(&mut self.rng, mapping.alias);
        let real = mapping.real.network() | (alias & mapping.real.hostmask());
        ((real, 443).into(), (alias, 443).into())
    }

    fn send_requests(&self) -> Duration {
        let spent = cpu_time_of(|| {
            self.open.iter().for_each(|flow| (&flow.stream).write_all(DATA).expect("write to a socket"));
        });
        let requests = self.drain().into_iter().filter(|segment| segment.payload == DATA);
        let sequences: HashMap<_, _> =
            requests.map(|segment| ((segment.client, segment.server), segment.header.sequence_number)).collect();
        for flow in &self.open {
            let expected = flow.first_sequence.wrapping_add(self.carried);
            assert_eq!(sequences.get(&(flow.client, flow.server)), Some(&expected), "a segment was not translated");
        }
        spent
    }

    fn send_replies(&self) -> Duration {
        let reply = |flow: &Flow| {
            packet::tcp(flow.server, flow.client, DATA, |tcp| {
                let acknowledged = flow.first_sequence.wrapping_add(self.carried + DATA.len() as u32);
                (tcp.sequence_number, tcp.ack, tcp.acknowledgment_number) = (2 + self.carried, true, acknowledged);
            })
        };
        let replies: Vec<_> = self.open.iter().map(reply).collect();
        let spent = cpu_time_of(|| replies.iter().for_each(|packet| self.end.tun.send(packet)));
        let mut buffer = [0; 64];
        for flow in &self.open {
            let length = (&flow.stream).read(&mut buffer).expect("a reply did not reach its socket");
            assert_eq!(&buffer[..length], DATA);
        }
        spent
    }

    /// Every TCP segment that waits in the tunnel. Each must have right checksums, and come from this end's alias.
    fn drain(&self) -> Vec<Segment> {
        let (mut segments, mut buffer) = (Vec::new(), [0; 2048]);
        while let Ok(length) = self.end.tun.file().read(&mut buffer) {
            let (ip, rest) = Ipv4Header::from_slice(&buffer[..length]).expect("an IPv4 packet");
            let (header, payload) = TcpHeader::from_slice(rest).expect("a TCP segment");
            assert_eq!(ip.header_checksum, ip.calc_header_checksum());
            // In one's complement, 0xffff is another way to write 0.
            let checksum = header.calc_checksum_ipv4(&ip, payload).expect("a segment that fits");
            assert_eq!(header.checksum % 0xffff, checksum % 0xffff);
            let client = SocketAddr::from((ip.source, header.source_port));
            let server = SocketAddr::from((ip.destination, header.destination_port));
            assert_eq!(client.ip(), self.own_alias);
            segments.push(Segment { client, server, header, payload: payload.to_vec() });
        }
        segments
    }
}

fn cpu_time_of(work: impl FnOnce()) -> Duration {
    let start = thread_cpu_time();
    work();
    thread_cpu_time() - start
}
