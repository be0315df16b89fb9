//! The netlink crate against the real kernel, with tables that are none of the agent's. `nft` is the independent reader.

use twinat_lab::Netns;
use twinat_netlink::nft::{Chain, ChainKind, Hook, HookPoint, Nftables, Ownership, RepairMode, Rule, Step, Table};
use twinat_netlink::route::{NextHop, RouteKind, Rtnl};
use twinat_netlink::{Error, ObjectKind};

/// A table that counts what comes in, under names that are made at run time.
fn table(name: &str) -> Table {
    let counter: twinat_netlink::nft::CounterName = format!("{name}-seen").parse().unwrap();
    let hook = Some(Hook { kind: ChainKind::Filter, point: HookPoint::Input, priority: 0 });
    let rules = vec![Rule(vec![Step::Count(counter.clone())])];
    let chains = vec![Chain { name: format!("{name}_input").parse().unwrap(), hook, rules }];
    Table { counters: vec![counter], chains, ..Table::empty(name.parse().unwrap()) }
}

fn open(netns: &Netns) -> Nftables {
    netns.enter(Nftables::open).unwrap()
}

#[test]
fn several_tables_change_in_one_transaction_and_only_where_they_differ() {
    let netns = Netns::new("host");
    let mut nftables = open(&netns);
    let (north, south) = (table("north"), table("south"));
    let both = [(&north, Ownership::Shared), (&south, Ownership::Shared)];

    let generation = netns.nft_generation();
    nftables.sync(&both, RepairMode::Minimal).unwrap();
    assert_eq!(netns.nft_generation(), generation + 1);
    assert_eq!(netns.run("nft list tables").lines().collect::<Vec<_>>(), ["table inet north", "table inet south"]);

    let differences = nftables.sync(&both, RepairMode::Minimal).unwrap();
    assert!(differences.values().all(Vec::is_empty));
    assert_eq!(netns.nft_generation(), generation + 1);

    netns.nft("flush chain inet south south_input");
    let differences = nftables.sync(&both, RepairMode::Minimal).unwrap();
    let objects = |table: &Table| differences[&table.name].iter().map(|found| found.object).collect::<Vec<_>>();
    assert_eq!((objects(&north), objects(&south)), (vec![], vec![ObjectKind::Rule]));
    assert!(netns.run("nft list chain inet south south_input").contains("counter name \"south-seen\""));
}

#[test]
fn a_fault_in_one_table_leaves_all_as_they_were() {
    let netns = Netns::new("host");
    let (north, mut south) = (table("north"), table("south"));
    south.chains[0].rules.push(Rule(vec![Step::Jump("nowhere".parse().unwrap())]));
    let synced = open(&netns).sync(&[(&north, Ownership::Shared), (&south, Ownership::Shared)], RepairMode::Minimal);
    let error = synced.unwrap_err().to_string();
    assert!(error.starts_with("cannot add `jump nowhere` to the chain south_input"), "{error}");
    assert_eq!(netns.run("nft list tables").trim(), "");
}

#[test]
fn an_owned_table_is_safe_from_others_and_goes_with_its_socket() {
    let netns = Netns::new("host");
    let mut owner = open(&netns);
    let (shared, owned) = (table("shared"), table("owned"));
    owner.sync(&[(&shared, Ownership::Shared), (&owned, Ownership::Owned)], RepairMode::Minimal).unwrap();
    assert_eq!((owner.owns(&shared.name), owner.owns(&owned.name)), (false, true));

    let mut other = open(&netns);
    assert!(matches!(other.delete(&owned.name), Err(Error::OwnedByOther { port, .. }) if port == owner.port()));
    drop(owner);
    twinat_lab::wait_until("the owned table is gone", || !other.exists(&owned.name).unwrap());
    assert!(other.exists(&shared.name).unwrap());
}

#[test]
fn routes_of_every_shape_are_read_beside_a_device_whose_name_is_no_text() {
    let netns = Netns::new("host");
    netns.link("eth0", &netns, "eth1");
    netns.ip("address add 192.0.2.1/24 dev eth0\naddress add 2001:db8::1/64 dev eth0 nodad");
    netns.ip(
        "route add 10.1.0.0/16 proto 77 metric 5 via inet6 2001:db8::2 dev eth0\nroute add unreachable 10.2.0.0/16",
    );
    netns.ip("route add 10.3.0.0/16 nexthop via 192.0.2.2 nexthop via 192.0.2.3");
    let name = <std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(b"caf\xe9");
    assert!(netns.command("ip").args(["tuntap", "add", "mode", "tun", "name"]).arg(name).status().unwrap().success());

    let network = netns.enter(|| Rtnl::open(77)).unwrap().network().unwrap();
    assert!(network.link_named("caf\u{fffd}").is_some());
    let link = network.link_named("eth0").unwrap().index;
    let via = |gateway: &str| RouteKind::Via(NextHop { link, gateway: Some(gateway.parse().unwrap()) });
    let own: Vec<_> = network.own_routes.iter().map(|route| (route.metric, route.kind)).collect();
    assert_eq!(own, [(5, via("2001:db8::2"))]);
    let foreign = network.foreign_routes.iter().filter(|route| route.destination.to_string().starts_with("10."));
    assert_eq!(
        foreign.map(|route| route.kind).collect::<Vec<_>>(),
        [RouteKind::Unreachable, via("192.0.2.2"), via("192.0.2.3")]
    );
}
