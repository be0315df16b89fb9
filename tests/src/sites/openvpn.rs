//! OpenVPN between the sites: over UDP, with `topology subnet`, and with the files that `twinat plan` writes.

use super::gateway::Gateway;
use crate::openvpn::{OpenVpn, write_keys};
use crate::process::Outcome;
use crate::scratch::Scratch;

const SERVER: &str = "dev tun0\nproto udp4\nport 1194\ndh none\ntopology subnet\nserver 10.8.0.0 255.255.255.0";

/// OpenVPN carries IPv6 only if the tunnel has IPv6 addresses.
const SERVER_IPV6: &str = "server-ipv6 fd00:8::/64";

/// Starts the server with the lines that `twinat plan` prints, and waits until it listens.
pub(super) fn start_server(gateway: &Gateway, folder: &Scratch, options: &str) -> OpenVpn {
    write_keys(gateway, folder);
    let planned = write_client_files(gateway, folder);
    let has_ipv6 = gateway.site().real_networks().any(|network| network.addr().is_ipv6());
    let options = [SERVER, if has_ipv6 { SERVER_IPV6 } else { "" }, &planned, options].join("\n");
    let server = OpenVpn::launch(gateway, folder, &gateway.site().name, &options);
    server.wait_until_up();
    server
}

/// Starts a client whose certificate has the site's name, by which the server finds its file.
pub(super) fn start_client(gateway: &Gateway, server: &Gateway, folder: &Scratch, options: &str) -> OpenVpn {
    let name = &gateway.site().name;
    let mut openssl = gateway.command("openssl");
    let args = format!("req -x509 -CA cert.pem -CAkey key.pem -key key.pem -days 30 -subj /CN={name} -out {name}.crt");
    openssl.args(args.split(' ')).current_dir(folder.path());
    Outcome::of(openssl, "").success();
    let remote = server.wan_address();
    let options = format!("client\ndev tun0\nproto udp4\nnobind\nremote {remote} 1194\ncert {name}.crt\n{options}");
    OpenVpn::launch(gateway, folder, name, &options)
}

/// Writes the client-config-dir, and returns the lines for the server's config.
pub(super) fn write_client_files(server: &Gateway, folder: &Scratch) -> String {
    server.plan(&["-o", "openvpn", "--dir", &folder.path().join("clients").display().to_string()])
}
