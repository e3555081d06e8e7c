// Socket filters over netlink messages, in classic BPF: linux/filter.h.
import { LITTLE_ENDIAN } from "./wire.js";

type Instruction = readonly [code: number, operand: number, ifTrue?: number, ifFalse?: number];

/** A number in host order, counted from the start of the message. */
export interface Field {
  readonly offset: number;
  readonly size: 1 | 2 | 4;
}

export interface Test {
  readonly load: readonly Instruction[];
  readonly value: number;
  readonly negated: boolean;
}

const LOAD = { 1: 0x30, 2: 0x28, 4: 0x20 } as const;
const Code = { setA: 0x00, setX: 0x01, and: 0x54, jumpIfEqual: 0x15, keepBytes: 0x06 } as const;
/** Loading from here gives the offset of attribute X among those that start at offset A, or 0. */
const FIND_ATTRIBUTE = 0xfffff00c;
const INSTRUCTION_SIZE = 8;

export function equals(field: Field, value: number): Test {
  return { load: [[LOAD[field.size], field.offset]], value: asLoaded(field, value), negated: false };
}

export function masked(field: Field, mask: number, value: number): Test {
  const test = equals(field, value);
  return { ...test, load: [...test.load, [Code.and, asLoaded(field, mask)]] };
}

export function hasAttribute(start: number, type: number): Test {
  const load: Instruction[] = [
    [Code.setA, start],
    [Code.setX, type],
    [LOAD[4], FIND_ATTRIBUTE],
  ];
  return { load, value: 0, negated: true };
}

export function not(test: Test): Test {
  return { ...test, negated: !test.negated };
}

/** A program that drops a message if it passes every test of any one rule. */
export function dropping(rules: readonly (readonly Test[])[]): Uint8Array {
  const compile = (tests: readonly Test[]): Instruction[] =>
    tests.reduceRight<Instruction[]>(
      (rest, { load, value, negated }) => [
        ...load,
        [Code.jumpIfEqual, value, negated ? rest.length : 0, negated ? 0 : rest.length],
        ...rest,
      ],
      [[Code.keepBytes, 0]],
    );
  const program: Instruction[] = [...rules.flatMap(compile), [Code.keepBytes, 0xffffffff]];
  const view = new DataView(new ArrayBuffer(program.length * INSTRUCTION_SIZE));
  program.forEach(([code, operand, ifTrue = 0, ifFalse = 0], index) => {
    const at = index * INSTRUCTION_SIZE;
    view.setUint16(at, code, LITTLE_ENDIAN);
    view.setUint8(at + 2, ifTrue);
    view.setUint8(at + 3, ifFalse);
    view.setUint32(at + 4, operand, LITTLE_ENDIAN);
  });
  return new Uint8Array(view.buffer);
}

/** BPF reads every number as big-endian. */
function asLoaded({ size }: Field, value: number): number {
  const bytes = Buffer.alloc(size);
  bytes.writeUIntBE(value, 0, size);
  return LITTLE_ENDIAN ? bytes.readUIntLE(0, size) : value;
}
