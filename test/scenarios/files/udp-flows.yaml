# A UDP flow stays while its endpoint serves, and is cleared as soon as it does not
apiVersion: v1
kind: Service
metadata: { namespace: shop, name: dns }
spec:
  type: NodePort
  clusterIP: 10.96.0.10
  ports: [{ protocol: UDP, port: 53, targetPort: 5353, nodePort: 30053 }]
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: { namespace: shop, name: dns-1, labels: { kubernetes.io/service-name: dns } }
addressType: IPv4
ports: [{ protocol: UDP, port: 5353 }]
endpoints:
  - { addresses: [10.244.1.5], nodeName: node-a }
  - { addresses: [10.244.2.5], nodeName: node-b }
  - { addresses: [10.244.2.6], nodeName: node-b }
---
- start:
- connections: { UDP 10.96.0.10:53 -> 10.244.2.5:5353: 1 }
- flows:
    - UDP 10.244.1.99:40001 -> 10.96.0.10:53 -> 10.244.1.5:5353
    - UDP 10.244.1.99:40002 -> 10.96.0.10:53 -> 10.244.2.5:5353
    - UDP 10.244.1.99:40003 -> 10.96.0.10:53 -> 10.244.2.6:5353
    - UDP 198.51.100.7:40004 -> 192.0.2.11:30053 -> 10.244.2.6:5353
    # To the same port of another host.
    - UDP 10.244.1.99:40005 -> 198.51.100.53:30053 -> 198.51.100.53:30053
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: { namespace: shop, name: dns-1, labels: { kubernetes.io/service-name: dns } }
addressType: IPv4
ports: [{ protocol: UDP, port: 5353 }]
endpoints:
  - { addresses: [10.244.1.5], nodeName: node-a }
  - { addresses: [10.244.2.5], nodeName: node-b, conditions: { ready: false, serving: true, terminating: true } }
---
- kernel: |
    virtual UDP 10.96.0.10:53
      scheduler rr
      real 10.244.1.5:5353 weight 1
      real 10.244.2.5:5353 weight 0 (1 open)
    virtual UDP 192.0.2.11:30053
      scheduler rr
      real 10.244.1.5:5353 weight 1
    set KUBE-CLUSTER-IP hash:ip,port
      10.96.0.10,udp:53
    set KUBE-IPVS-IPS hash:ip
      10.96.0.10
    set KUBE-LOOP-BACK hash:ip,port,ip
      10.244.1.5,udp:5353,10.244.1.5
    set KUBE-NODE-PORT-UDP bitmap:port
      30053
    device kube-ipvs0
      10.96.0.10/32
    chain IPv4 nat KUBE-NODE-PORT
      1. -p udp -m set --match-set KUBE-NODE-PORT-UDP dst -j KUBE-MARK-MASQ
    conntrack
      UDP 10.244.1.99:40001 -> 10.96.0.10:53 -> 10.244.1.5:5353
      UDP 10.244.1.99:40002 -> 10.96.0.10:53 -> 10.244.2.5:5353
      UDP 10.244.1.99:40005 -> 198.51.100.53:30053 -> 198.51.100.53:30053
---
# A mirrored slice says only that an endpoint is not ready.
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: { namespace: shop, name: dns-1, labels: { kubernetes.io/service-name: dns } }
addressType: IPv4
ports: [{ protocol: UDP, port: 5353 }]
endpoints:
  - { addresses: [10.244.1.5], nodeName: node-a }
  - { addresses: [10.244.2.5], nodeName: node-b, conditions: { ready: false } }
---
- changes: |
    virtual UDP 10.96.0.10:53
      - real 10.244.2.5:5353 weight 0 (1 open)
    conntrack
      - UDP 10.244.1.99:40002 -> 10.96.0.10:53 -> 10.244.2.5:5353
- delete: shop/dns
- kernel: |
    conntrack
      UDP 10.244.1.99:40005 -> 198.51.100.53:30053 -> 198.51.100.53:30053
