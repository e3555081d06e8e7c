import type { ServiceKey } from "../model/objects.js";
import type { Write } from "../model/writes.js";

export type Operation = Write & { readonly service: ServiceKey | undefined };
