/** Something about a Service that its owner should hear of. The reason is fit for a Kubernetes event. */
export interface ServiceWarning {
  readonly reason:
    "InvalidAnnotation" | "AddressLeftUnbound" | "AddressOnLocalNetwork" | "AddressConflict" | "NoClusterIP";
  readonly message: string;
}
