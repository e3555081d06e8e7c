import t from "tap";
import { FakeKernel } from "../../src/kernel/fake.js";
import { contractSuite } from "./suite.js";

contractSuite(
  t,
  () => Promise.resolve(new FakeKernel()),
  (kernel, flows) => flows.every((flow) => (kernel as FakeKernel).conntrack.addFlow(flow)),
);
