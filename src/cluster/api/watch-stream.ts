import { isRecord, type Raw } from "../../support/data.js";
import { MalformedJson, MAX_OBJECT_LENGTH, parseJson } from "../list-splitter.js";

/** Cuts a watch into its events, one on each line. A line that the stream never finishes is never an event. */
export class WatchStream {
  private unfinished = "";

  /** Events before a broken line are given before the error is thrown. */
  *push(text: string): Generator<Raw> {
    let start = 0;
    for (let end; (end = text.indexOf("\n", start)) >= 0; start = end + 1) {
      const line = this.extended(text.slice(start, end));
      this.unfinished = "";
      if (line.trim() === "") continue;
      const event = parseJson(line);
      if (!isRecord(event)) throw new MalformedJson("expected a watch event");
      yield event;
    }
    this.unfinished = this.extended(text.slice(start));
  }

  private extended(text: string): string {
    if (this.unfinished.length + text.length <= MAX_OBJECT_LENGTH) return this.unfinished + text;
    throw new MalformedJson(`a watch event is longer than the limit of ${MAX_OBJECT_LENGTH >> 20} MiB`);
  }
}
