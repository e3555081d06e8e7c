/** `make lab`: installs now what the end-to-end tests would install as they go. */
import { installKernel } from "./machine.js";
import { tool, TOOLS } from "./tools.js";

// Only `make image-check` uses debootstrap, and installs it itself.
for (const name of TOOLS) if (name !== "debootstrap") tool(name);
installKernel("uml");
installKernel("qemu");
