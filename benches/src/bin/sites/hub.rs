//! A hub between two tun devices. The benchmark plays the customers at one, and the hub's hosts at the other.

use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::path::PathBuf;
use std::time::Duration;

use fastrand::Rng;
use twinat_bench::forwarding::{BATCHES, FLOWS, assert_forwarded, end_between_tuns, forward, make_syn, nanos_each};
use twinat_bench::workload::random_address;
use twinat_lab::{Agent, AgentBuilder, Iptables, Netns, Scratch, Settings, Tun, packet, wait_until};

use crate::customer::{CUSTOMER_ALIASES, Customer, HUB_ALIAS, LAN, config_file, customers};

const OWN_ADDRESS: Ipv4Addr = Ipv4Addr::new(192, 168, 1, 1);

pub struct Hub {
    pub netns: Netns,
    pub tunnel: Tun,
    pub customers: Vec<Customer>,
    pub config: PathBuf,
    lan: Tun,
    _folder: Scratch,
    rng: Rng,
    last_port: u16,
}

/// The SYN of one connection, as each device sees it.
struct Syn {
    tunnel: Vec<u8>,
    lan: Vec<u8>,
}

impl Hub {
    /// It has no rules yet. The hub is one of the `sites`.
    pub fn new(sites: u16) -> Hub {
        let (netns, tunnel, lan) = end_between_tuns("hub", OWN_ADDRESS.into());
        // Room for a round of probes and replies.
        netns.ip("link set tun0 txqueuelen 8192");
        let (customers, folder) = (customers(sites), Scratch::new());
        let config = folder.write("sites.yaml", config_file(&customers));
        Hub { netns, tunnel, customers, config, lan, _folder: folder, rng: Rng::with_seed(1), last_port: 0 }
    }

    /// Starts the agent, and waits for its routes into `tun0`.
    pub fn start_agent(&self) -> Agent {
        let agent = AgentBuilder::new(&self.netns, Settings::default().set("config", self.config.display())).start();
        wait_until("the routes into the tunnel", || self.netns.twinat_routes().concat().contains("dev tun0"));
        agent
    }

    /// What a person would write for the same policy.
    pub fn install_rules(&self, iptables: Iptables) {
        let accept = |Customer { alias, server, .. }: &Customer| {
            format!("-A FORWARD -i tun0 -s {alias} -d {} -p tcp --dport {} -j ACCEPT\n", server.ip(), server.port())
        };
        let accepted: String = self.customers.iter().map(accept).collect();
        let script = format!(
            "*nat\n\
             -A PREROUTING -i tun0 -d {HUB_ALIAS} -j NETMAP --to {LAN}\n\
             -A POSTROUTING -o tun0 -s {LAN} -j NETMAP --to {HUB_ALIAS}\n\
             COMMIT\n\
             *mangle\n\
             -A FORWARD -p tcp --tcp-flags SYN,RST SYN -j TCPMSS --clamp-mss-to-pmtu\n\
             COMMIT\n\
             *filter\n\
             :FORWARD DROP\n\
             -A FORWARD -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT\n\
             {accepted}\
             COMMIT\n"
        );
        self.netns.feed(&format!("{}-restore -w --noflush", iptables.program()), &script).success();
        self.netns.ip(&format!("route add {CUSTOMER_ALIASES} dev tun0"));
    }

    /// The last customer reaches its own server, and not the first one's.
    pub fn assert_policy_holds(&mut self) {
        let last = self.customers.len() - 1;
        let (forbidden, allowed) =
            (self.syn(last, self.customers[0].server), self.syn(last, self.customers[last].server));
        // Had it passed, it would be read in place of the next one.
        self.tunnel.send(&forbidden.tunnel);
        self.open(&[allowed]);
    }

    /// Nanoseconds for a SYN that opens a connection.
    pub fn new_flows(&mut self) -> f64 {
        let mut spent = Duration::ZERO;
        for _ in 0..BATCHES {
            let syns: Vec<_> = (0..FLOWS).map(|_| self.random_syn()).collect();
            spent += self.open(&syns);
        }
        // All namespaces share one conntrack hash table. Old flows would fill it and slow every contender.
        self.netns.run("conntrack -F");
        nanos_each(spent)
    }

    fn open(&self, syns: &[Syn]) -> Duration {
        let (arrived, spent) = forward(&self.tunnel, syns.iter().map(|syn| syn.tunnel.clone()), &self.lan);
        arrived.iter().zip(syns).for_each(|(arrived, syn)| assert_forwarded(arrived, syn.lan.clone()));
        spent
    }

    fn random_syn(&mut self) -> Syn {
        let customer = self.rng.usize(..self.customers.len());
        self.syn(customer, self.customers[customer].server)
    }

    /// From a random host of a customer.
    fn syn(&mut self, customer: usize, server: SocketAddrV4) -> Syn {
        // The ports from 1024 to 65535 in turn.
        self.last_port = self.last_port.checked_add(1).unwrap_or(0).max(1024);
        let client = SocketAddr::from((random_address(&mut self.rng, self.customers[customer].alias), self.last_port));
        let alias = HUB_ALIAS.network() | (*server.ip() & LAN.hostmask());
        let to = |address: Ipv4Addr| packet::tcp(client, (address, server.port()).into(), &[], make_syn);
        Syn { tunnel: to(alias), lan: to(*server.ip()) }
    }
}
