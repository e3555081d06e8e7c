/** `make lab`: installs now what the end-to-end tests would install as they go. */
import { installKernel } from "./machine.js";
import { tool, TOOLS } from "./tools.js";

for (const name of TOOLS) tool(name);
installKernel("uml");
installKernel("qemu");
