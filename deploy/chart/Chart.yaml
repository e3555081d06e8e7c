apiVersion: v2
name: ipvs-proxy
description: A Kubernetes service proxy on IPVS, in place of kube-proxy's IPVS mode
type: application
version: 0.1.0
appVersion: 0.1.0
