# Where the cluster IP's own port has the wrong endpoints, DNAT leads to a spare port
apiVersion: v1
kind: Service
metadata: { namespace: shop, name: web }
spec:
  clusterIP: 10.96.0.20
  ports: [{ port: 80, targetPort: 8080 }]
  externalIPs: [203.0.113.10]
  externalTrafficPolicy: Local
  internalTrafficPolicy: Local
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: { namespace: shop, name: web-1, labels: { kubernetes.io/service-name: web } }
addressType: IPv4
ports: [{ port: 8080 }]
endpoints:
  - { addresses: [10.244.1.5], nodeName: node-a }
  - { addresses: [10.244.2.5], nodeName: node-b }
---
- start:
- kernel: |
    virtual TCP 10.96.0.20:32848
      scheduler rr
      real 10.244.1.5:8080 weight 1
    virtual TCP 10.96.0.20:49232
      scheduler rr
      real 10.244.1.5:8080 weight 1
      real 10.244.2.5:8080 weight 1
    virtual TCP 10.96.0.20:80
      scheduler rr
      real 10.244.1.5:8080 weight 1
    virtual TCP 203.0.113.10:80
      scheduler rr
      real 10.244.1.5:8080 weight 1
    set IPVS-PROXY-CLUSTER-ONLY hash:ip,port
    set IPVS-PROXY-DETOURED hash:ip,port
      203.0.113.10,tcp:80
    set IPVS-PROXY-DNAT hash:ip,port
      203.0.113.10,tcp:80
    set IPVS-PROXY-SPARE-PORTS hash:ip,port
      10.96.0.20,tcp:32848
      10.96.0.20,tcp:49232
    set KUBE-CLUSTER-IP hash:ip,port
      10.96.0.20,tcp:80
    set KUBE-EXTERNAL-IP-LOCAL hash:ip,port
      203.0.113.10,tcp:80
    set KUBE-IPVS-IPS hash:ip
      10.96.0.20
    set KUBE-LOOP-BACK hash:ip,port,ip
      10.244.1.5,tcp:8080,10.244.1.5
    device kube-ipvs0
      10.96.0.20/32
    chain IPv4 nat IPVS-PROXY-DETOURS
      -d 203.0.113.10/32 -p tcp -m tcp --dport 80 -j DNAT --to-destination 10.96.0.20:49232
    chain IPv4 nat IPVS-PROXY-DNAT
      -d 0.0.0.10/0.0.0.31 -j IPVS-PROXY-DNAT-10
    chain IPv4 nat IPVS-PROXY-DNAT-10
      -d 203.0.113.10/32 -p tcp -m tcp --dport 80 -j DNAT --to-destination 10.96.0.20:32848
    chain IPv4 nat KUBE-SERVICES
      2. -m set --match-set IPVS-PROXY-CLUSTER-ONLY dst,dst -m addrtype --src-type LOCAL -j KUBE-MARK-MASQ
      3. -m set --match-set IPVS-PROXY-DETOURED dst,dst -m addrtype --src-type LOCAL -j KUBE-MARK-MASQ
      4. -m set --match-set IPVS-PROXY-DETOURED dst,dst -m addrtype --src-type LOCAL -j IPVS-PROXY-DETOURS
      5. -s 10.244.0.0/16 -m set --match-set IPVS-PROXY-DETOURED dst,dst -j IPVS-PROXY-DETOURS
      7. -m set --match-set IPVS-PROXY-DNAT dst,dst -j IPVS-PROXY-DNAT
      8. -m set --match-set KUBE-EXTERNAL-IP-LOCAL dst,dst -m physdev ! --physdev-is-in -m addrtype ! --src-type LOCAL -j ACCEPT
      9. -m set --match-set KUBE-EXTERNAL-IP-LOCAL dst,dst -m addrtype --dst-type LOCAL -j ACCEPT
    chain IPv4 filter KUBE-FORWARD
      3. -m conntrack --ctstate DNAT --ctstatus CONFIRMED -j ACCEPT
      4. -s 10.244.0.0/16 -m conntrack --ctstate DNAT --ctstatus CONFIRMED -j ACCEPT
    chain IPv4 filter KUBE-IPVS-FILTER
      1. -m set --match-set IPVS-PROXY-SPARE-PORTS dst,dst -m conntrack --ctstate DNAT -j RETURN
      2. -m set --match-set IPVS-PROXY-SPARE-PORTS dst,dst -j REJECT --reject-with icmp-port-unreachable
    chain IPv4 filter KUBE-PROXY-FIREWALL
      1. ! -s 10.244.0.0/16 -m conntrack --ctstate NEW -m set --match-set IPVS-PROXY-CLUSTER-ONLY dst,dst -j DROP
    chain IPv4 mangle IPVS-PROXY-SPARE-PORTS
      1. -m set --match-set IPVS-PROXY-SPARE-PORTS dst,dst -j DROP
    chain IPv4 mangle OUTPUT
      1. -j IPVS-PROXY-SPARE-PORTS
- clients:
    10.244.1.99 -> TCP 10.96.0.20:80: [10.244.1.5:8080]
    198.51.100.7 -> TCP 203.0.113.10:80: [10.244.1.5:8080]
    10.244.1.99 -> TCP 203.0.113.10:80: [10.244.1.5:8080, 10.244.2.5:8080]
    192.0.2.11 -> TCP 203.0.113.10:80: [10.244.1.5:8080 masqueraded, 10.244.2.5:8080 masqueraded]
    # Nobody reaches a spare port directly.
    10.244.1.99 -> TCP 10.96.0.20:32848: []
    10.244.1.99 -> TCP 10.96.0.20:49232: []
    198.51.100.7 -> TCP 10.96.0.20:32848: []
    198.51.100.7 -> TCP 10.96.0.20:49232: []
    10.96.0.20 -> TCP 10.96.0.20:32848: []
    10.96.0.20 -> TCP 10.96.0.20:49232: []
- delete: shop/web
- kernel: |
    nothing
