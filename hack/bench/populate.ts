import type { Lab } from "../lab/lab.js";
import type { Service } from "../lab/service.js";
import { IPV4 } from "../lab/topology.js";
import { range } from "./figures.js";
import { podIp } from "./synthetic-cluster.js";

export const SAMPLES = 20;
const WRITERS = 8;

/** Fills the lab's API server. Returns a sample of Services that have a real endpoint; the rest are made up. */
export async function populate(lab: Lab, services: number, endpoints: number): Promise<Service[]> {
  const samples: Service[] = [];
  const todo = range(services).values();
  const write = async (): Promise<void> => {
    for (const index of todo) {
      if (index % Math.ceil(services / SAMPLES) === 0) samples.push(await lab.service([IPV4.remote1]));
      else await lab.service(range(endpoints).map((each) => podIp(index * endpoints + each)));
    }
  };
  await Promise.all(range(WRITERS).map(write));
  return samples;
}
