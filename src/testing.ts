// `ipvs-proxy/testing`: in-memory kernels for any OS. Like the main exports, each is a promise.
export { FakeKernel, type FakeKernelOptions } from "./kernel/fake.js";
export { FakeConntrack } from "./kernel/conntrack/fake.js";
export { FakeIPSet } from "./kernel/ipset/fake.js";
export { FakeIptables } from "./kernel/iptables/fake.js";
export { FakeIPVS } from "./kernel/ipvs/fake.js";
export { FakeLinks } from "./kernel/links/fake.js";
export { FakeRouting } from "./kernel/routing/fake.js";
export { FakeSysctl } from "./kernel/sysctl/fake.js";
export type { FakeRequest, FaultHook, InjectedFailure } from "./kernel/fake-requests.js";
