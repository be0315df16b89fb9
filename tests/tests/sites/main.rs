//! The sites profile from end to end, over real OpenVPN and wireguard-go.

mod coexist;
mod commands;
mod common;
mod conntrack;
mod devices;
mod dns;
mod doctor;
mod health;
mod lab;
mod leaks;
mod lifecycle;
mod mtu;
mod policy;
mod random_files;
mod reach;
mod reload;
mod topologies;
