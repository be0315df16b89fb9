//! The image of every container in the lab that is not twinat's: BusyBox, OpenVPN and iptables, from this machine's files.

use std::path::PathBuf;

use super::installed;
use crate::{Netns, Outcome, Scratch};

/// Its name in a [`FullCluster`](super::FullCluster). Without a command it sleeps, so it also serves as the sandbox.
pub const TOOLS_IMAGE: &str = "lab.invalid/tools:1";

const SCRIPT: &str = r#"set -e
    mkdir -p root/bin root/tmp root/run root/etc
    install "$(find "$0/" -type f -path '*/bin/busybox')" /usr/sbin/openvpn root/bin
    install /usr/sbin/xtables-legacy-multi root/bin/iptables
    for name in $(root/bin/busybox --list); do [ -e "root/bin/$name" ] || ln -s busybox "root/bin/$name"; done
    modules=$(echo /usr/lib/*/xtables)
    for file in "$modules"/* $(ldd /usr/sbin/openvpn /usr/sbin/xtables-legacy-multi | grep -o '[[:space:]]/[^ ]*' | sort -u); do
        cp --parents --dereference "$file" root
    done
    umoci init --layout layout
    umoci new --image layout:1
    umoci insert --image layout:1 root /
    umoci config --image layout:1 --config.env PATH=/bin --config.cmd sleep --config.cmd 86400
    tar -C layout -cf image.tar ."#;

/// Returns the path of the OCI archive.
pub(super) fn build(folder: &Scratch) -> PathBuf {
    let mut command = Netns::new("builder").command("sh");
    command.args(["-c", SCRIPT]).arg(installed("containers")).current_dir(folder.path());
    Outcome::of(command, "").success();
    folder.path().join("image.tar")
}
