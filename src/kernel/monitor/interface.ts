/** What may have changed. It says no more than that, so the listener reads the kernel for the rest. */
export type NetworkChange =
  | "addresses" // But for those on kube-ipvs0, and IPv6 link-local ones.
  | "routes" // Only those that have a next hop.
  | "link" // A device has gone down, or gone. The kernel drops its IPv4 routes without a word.
  | "lost"; // Notifications were lost, so anything may have changed.

/** Follows the host's network, as `ip monitor` does. Binding addresses and adding local routes are not reported. */
export interface Monitor {
  /** The listener hears of every later change within a second. Like changes may be told as one. */
  subscribe(listener: (change: NetworkChange) => void): () => void;
}
