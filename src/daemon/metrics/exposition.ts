// Prometheus's text format. A client library would cost more memory than thousands of Services do.

export type Labels = Readonly<Record<string, string>>;
export type Sample = readonly [labels: Labels, value: number | bigint];

export function header(name: string, type: "counter" | "gauge" | "histogram", help: string): string {
  return `# HELP ${name} ${help}\n# TYPE ${name} ${type}\n`;
}

export function labelText(labels: Labels): string {
  const pairs = Object.entries(labels).map(
    ([name, value]) => `${name}="${value.replace(/["\\]/g, "\\$&").replace(/\p{Cc}/gu, "?")}"`,
  );
  return pairs.length === 0 ? "" : `{${pairs.join(",")}}`;
}

/** A metric whose values are read at scrape time. Without samples it is left out. */
export function metric(
  name: string,
  type: "counter" | "gauge",
  help: string,
  value: number | readonly Sample[],
): string {
  const samples: readonly Sample[] = typeof value === "number" ? [[{}, value]] : value;
  const lines = samples.map(([labels, sample]) => `${name}${labelText(labels)} ${String(sample)}\n`);
  return lines.length === 0 ? "" : header(name, type, help) + lines.join("");
}

/** A counter with one label. Every value that is asked for is shown, from zero, so that `rate` sees the first rise. */
export class Counter {
  private readonly counts = new Map<string, number>();

  constructor(
    private readonly name: string,
    private readonly help: string,
    private readonly label: string,
  ) {}

  add(labelValue: string, amount = 1): void {
    this.counts.set(labelValue, (this.counts.get(labelValue) ?? 0) + amount);
  }

  render(labelValues: readonly string[]): string {
    const samples = labelValues.map((value): Sample => [{ [this.label]: value }, this.counts.get(value) ?? 0]);
    return metric(this.name, "counter", this.help, samples);
  }
}

/** A histogram by IP family, or with no label under the key "". */
export class Histogram {
  private readonly series = new Map<string, { counts: number[]; sum: number }>();
  private readonly bounds: readonly number[];

  constructor(
    private readonly name: string,
    private readonly help: string,
    bounds: readonly number[],
  ) {
    this.bounds = [...bounds, Infinity];
  }

  observe(family: string, value: number): void {
    const series = this.series.get(family) ?? { counts: [], sum: 0 };
    const bucket = this.bounds.findIndex((bound) => value <= bound);
    series.counts[bucket] = (series.counts[bucket] ?? 0) + 1;
    series.sum += value;
    this.series.set(family, series);
  }

  render(families: readonly string[]): string {
    let text = header(this.name, "histogram", this.help);
    for (const family of families) {
      const labels: Labels = family === "" ? {} : { ip_family: family };
      const series = this.series.get(family);
      let total = 0;
      for (const [bucket, bound] of this.bounds.entries()) {
        total += series?.counts[bucket] ?? 0;
        text += `${this.name}_bucket${labelText({ ...labels, le: bound === Infinity ? "+Inf" : String(bound) })} ${total}\n`;
      }
      text += `${this.name}_sum${labelText(labels)} ${series?.sum ?? 0}\n`;
      text += `${this.name}_count${labelText(labels)} ${total}\n`;
    }
    return text;
  }
}
