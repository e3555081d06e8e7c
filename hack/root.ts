import { fileURLToPath } from "node:url";

/** The checkout's top folder. This file runs from dist/hack. */
export const ROOT = fileURLToPath(new URL("../..", import.meta.url));
