// Packet marks, as iptables-save prints them.
import type { Rule } from "../model/iptables.js";

export function maskOf(bit: number): string {
  return `0x${(2 ** bit).toString(16)}`;
}

export function setMark(bit: number): Rule {
  return `-j MARK --set-xmark ${maskOf(bit)}/${maskOf(bit)}`;
}

export function clearMark(bit: number): Rule {
  return `-j MARK --set-xmark 0x0/${maskOf(bit)}`;
}
