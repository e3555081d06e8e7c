/** Names are dotted, as in `net.ipv4.ip_forward`. `module.nf_conntrack.hashsize` names a module's parameter. */
export interface SysctlReader {
  /** The trimmed value, or `undefined` if this kernel has no such setting. */
  read(name: string): Promise<string | undefined>;
}

export interface Sysctl extends SysctlReader {
  write(name: string, value: string): Promise<void>;
}
