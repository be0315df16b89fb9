//! A hub between two tun devices. The benchmark plays the customers at one, and the hub's hosts at the other.

use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::path::PathBuf;

use fastrand::Rng;
use twinat_bench::forwarding::{Costs, Endpoints, Flow, Forwarder, Uplink, make_syn, start_agent};
use twinat_bench::workload::random_address;
use twinat_lab::{Agent, AgentBuilder, Iptables, Scratch, Settings, packet};

use crate::customer::{CUSTOMER_ALIASES, Customer, HUB_ALIAS, LAN, config_file, customers};

const OWN_ADDRESS: Ipv4Addr = Ipv4Addr::new(192, 168, 1, 1);

pub struct Hub {
    pub end: Forwarder,
    pub config: PathBuf,
    pub flows: RandomFlows,
    _folder: Scratch,
}

pub struct RandomFlows {
    pub customers: Vec<Customer>,
    rng: Rng,
    last_port: u16,
}

impl Hub {
    /// It has no rules yet. The hub is one of the `sites`.
    pub fn new(sites: u16) -> Hub {
        let end = Forwarder::new("hub", OWN_ADDRESS.into(), Uplink::Tun);
        // Room for a round of probes and replies.
        end.netns.ip("link set tun0 txqueuelen 8192");
        let (customers, folder) = (customers(sites), Scratch::new());
        let config = folder.write("sites.yaml", config_file(&customers));
        Hub { end, config, flows: RandomFlows { customers, rng: Rng::with_seed(1), last_port: 0 }, _folder: folder }
    }

    /// Starts the agent, and waits for its routes into `tun0`.
    pub fn start_agent(&self) -> Agent {
        let netns = &self.end.netns;
        start_agent(AgentBuilder::new(netns, Settings::default().set("config", self.config.display())), netns)
    }

    /// What a person would write for the same policy.
    pub fn install_rules(&self, iptables: Iptables) {
        let accept = |Customer { alias, server, .. }: &Customer| {
            format!("-A FORWARD -i tun0 -s {alias} -d {} -p tcp --dport {} -j ACCEPT\n", server.ip(), server.port())
        };
        let accepted: String = self.flows.customers.iter().map(accept).collect();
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
        self.end.netns.feed(&format!("{}-restore -w --noflush", iptables.program()), &script).success();
        self.end.netns.ip(&format!("route add {CUSTOMER_ALIASES} dev tun0"));
    }

    /// The last customer reaches its own server, and not the first one's.
    pub fn assert_policy_holds(&mut self) {
        let (flows, last) = (&mut self.flows, |flows: &RandomFlows| flows.customers.len() - 1);
        let [forbidden, allowed] = [0, last(flows)].map(|owner| flows.flow(last(flows), flows.customers[owner].server));
        // Had it passed, it would be read in place of the next one.
        self.end.tun.send(&packet::tcp(forbidden.tunnel.client, forbidden.tunnel.server, &[], make_syn));
        self.end.send_syns(&mut [allowed]);
    }

    pub fn new_flows(&mut self) -> f64 {
        self.end.new_flows(|| self.flows.next())
    }

    pub fn established(&mut self) -> Costs {
        self.end.established(|| self.flows.next())
    }
}

impl RandomFlows {
    fn next(&mut self) -> Flow {
        let customer = self.rng.usize(..self.customers.len());
        self.flow(customer, self.customers[customer].server)
    }

    /// From a random host of a customer.
    fn flow(&mut self, customer: usize, server: SocketAddrV4) -> Flow {
        // The ports from 1024 to 65535 in turn.
        self.last_port = self.last_port.checked_add(1).unwrap_or(0).max(1024);
        let client = SocketAddr::from((random_address(&mut self.rng, self.customers[customer].alias), self.last_port));
        let alias = HUB_ALIAS.network() | (*server.ip() & LAN.hostmask());
        let to = |address: Ipv4Addr| Endpoints { client, server: (address, server.port()).into() };
        Flow { tunnel: to(alias), uplink: to(*server.ip()) }
    }
}
