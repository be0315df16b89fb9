//! The sites profile from end to end, over real OpenVPN and wireguard-go.

mod lab;
