# Even compatible semantics never bind an address that the node depends on
# The gateway, the API server, one that --never-bind lists, this node's own, and two others.
apiVersion: v1
kind: Service
metadata: { namespace: shop, name: web }
spec:
  clusterIP: 10.96.0.20
  ports: [{ port: 80, targetPort: 8080 }]
  externalIPs: [192.0.2.1, 192.0.2.2, 198.18.0.9, 192.0.2.11, 192.0.2.77, 198.18.1.9]
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: { namespace: shop, name: web-1, labels: { kubernetes.io/service-name: web } }
addressType: IPv4
ports: [{ port: 8080 }]
endpoints:
  - { addresses: [10.244.2.5], nodeName: node-b }
---
- start: --semantics compatible --never-bind 198.18.0.0/24
- kernel: |
    virtual TCP 10.96.0.20:80
      scheduler rr
      real 10.244.2.5:8080 weight 1
    virtual TCP 192.0.2.11:80
      scheduler rr
      real 10.244.2.5:8080 weight 1
    virtual TCP 192.0.2.1:80
      scheduler rr
      real 10.244.2.5:8080 weight 1
    virtual TCP 192.0.2.2:80
      scheduler rr
      real 10.244.2.5:8080 weight 1
    virtual TCP 192.0.2.77:80
      scheduler rr
      real 10.244.2.5:8080 weight 1
    virtual TCP 198.18.0.9:80
      scheduler rr
      real 10.244.2.5:8080 weight 1
    virtual TCP 198.18.1.9:80
      scheduler rr
      real 10.244.2.5:8080 weight 1
    set IPVS-PROXY-DNAT hash:ip,port
      192.0.2.1,tcp:80
      192.0.2.2,tcp:80
      198.18.0.9,tcp:80
    set IPVS-PROXY-VITAL hash:ip
      192.0.2.1
      192.0.2.2
    set KUBE-CLUSTER-IP hash:ip,port
      10.96.0.20,tcp:80
    set KUBE-EXTERNAL-IP hash:ip,port
      192.0.2.1,tcp:80
      192.0.2.11,tcp:80
      192.0.2.2,tcp:80
      192.0.2.77,tcp:80
      198.18.0.9,tcp:80
      198.18.1.9,tcp:80
    set KUBE-IPVS-IPS hash:ip
      10.96.0.20
      192.0.2.77
      198.18.1.9
    device kube-ipvs0
      10.96.0.20/32
      192.0.2.77/32
      198.18.1.9/32
    chain IPv4 nat IPVS-PROXY-DNAT
      -d 0.0.0.1/0.0.0.31 -j IPVS-PROXY-DNAT-1
      -d 0.0.0.2/0.0.0.31 -j IPVS-PROXY-DNAT-2
      -d 0.0.0.9/0.0.0.31 -j IPVS-PROXY-DNAT-9
    chain IPv4 nat IPVS-PROXY-DNAT-1
      -d 192.0.2.1/32 -p tcp -m tcp --dport 80 -j DNAT --to-destination 10.96.0.20:80
    chain IPv4 nat IPVS-PROXY-DNAT-2
      -d 192.0.2.2/32 -p tcp -m tcp --dport 80 -j DNAT --to-destination 10.96.0.20:80
    chain IPv4 nat IPVS-PROXY-DNAT-9
      -d 198.18.0.9/32 -p tcp -m tcp --dport 80 -j DNAT --to-destination 10.96.0.20:80
    chain IPv4 nat KUBE-SERVICES
      3. -m set --match-set KUBE-EXTERNAL-IP dst,dst -j KUBE-MARK-MASQ
      4. -m set --match-set IPVS-PROXY-DNAT dst,dst -j IPVS-PROXY-DNAT
      5. -m set --match-set KUBE-EXTERNAL-IP dst,dst -m physdev ! --physdev-is-in -m addrtype ! --src-type LOCAL -j ACCEPT
      6. -m set --match-set KUBE-EXTERNAL-IP dst,dst -m addrtype --dst-type LOCAL -j ACCEPT
    chain IPv4 filter KUBE-FORWARD
      3. -m conntrack --ctstate DNAT --ctstatus CONFIRMED -j ACCEPT
- clients:
    198.51.100.7 -> TCP 192.0.2.1:80: [10.244.2.5:8080 masqueraded]
    198.51.100.7 -> TCP 192.0.2.2:80: [10.244.2.5:8080 masqueraded]
    198.51.100.7 -> TCP 198.18.0.9:80: [10.244.2.5:8080 masqueraded]
    198.51.100.7 -> TCP 192.0.2.11:80: [10.244.2.5:8080 masqueraded]
    198.51.100.7 -> TCP 192.0.2.77:80: [10.244.2.5:8080 masqueraded]
    198.51.100.7 -> TCP 198.18.1.9:80: [10.244.2.5:8080 masqueraded]
- warnings:
    - "shop/web: 192.0.2.1 is the default gateway: it is left unbound, and only the Service's ports are taken"
    - "shop/web: 192.0.2.2 is an address of the API server: it is left unbound, and only the Service's ports are taken"
    - "shop/web: 198.18.0.9 is listed in --never-bind: it is left unbound, and only the Service's ports are taken"
    - >-
      shop/web: external IP 192.0.2.77 is on this node's network and may belong to another host: it is bound here, so
      this node cannot reach such a host; see --never-bind
