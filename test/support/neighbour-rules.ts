/** Native nftables rules, as their programs write them. Each is input for `nft -f`. */

/** Tailscale in its nftables mode. It shares iptables' tables and built-in chains. */
export const TAILSCALE = ["ip", "ip6"]
  .map(
    (family) => `
    table ${family} filter {
      chain ts-input { iifname "tailscale0*" counter accept; udp dport 41641 counter accept; }
      chain ts-forward {
        iifname "tailscale0*" counter meta mark set meta mark & 0xffff04ff | 0x400
        meta mark & 0xff00 == 0x400 counter accept
        oifname "tailscale0*" counter accept
      }
      chain INPUT { type filter hook input priority filter; counter jump ts-input; }
      chain FORWARD { type filter hook forward priority filter; counter jump ts-forward; }
    }
    table ${family} nat {
      chain ts-postrouting { meta mark & 0xff0000 == 0x40000 counter masquerade; }
      chain POSTROUTING { type nat hook postrouting priority srcnat; counter jump ts-postrouting; }
    }
    table ${family} mangle {
      chain PREROUTING {
        type filter hook prerouting priority mangle
        ct state established,related ct mark & 0xff0000 != 0 meta mark set ct mark & 0xff0000
      }
      chain OUTPUT {
        type route hook output priority mangle
        ct state new meta mark & 0xff0000 != 0 ct mark set meta mark & 0xff0000
      }
    }`,
  )
  .join("\n");

/** firewalld's default zone. `dispatch` goes where it sends sources and interfaces to other zones. */
export const firewalld = (dispatch = ""): string => `
  table inet firewalld {
    chain filter_IN_trusted { accept; }
    chain filter_IN_public_allow {
      tcp dport 22 accept
      tcp dport { 2222, 10250-10256 } accept
      ip6 daddr fe80::/64 udp dport 546 accept
    }
    chain filter_IN_public {
      jump filter_IN_public_allow
      meta l4proto { icmp, ipv6-icmp } accept
      reject with icmpx admin-prohibited
    }
    chain filter_INPUT_ZONES {
      ${dispatch}
      iifname "uplink" goto filter_IN_public
      goto filter_IN_public
    }
    chain filter_INPUT {
      type filter hook input priority filter + 10
      ct state { established, related } accept
      ct status dnat accept
      ct state invalid drop
      iifname "lo" accept
      jump filter_INPUT_ZONES
      reject with icmpx admin-prohibited
    }
  }
`;
