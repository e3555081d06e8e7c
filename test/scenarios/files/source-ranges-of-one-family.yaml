# Source ranges of one family close the other, and the owner is told
apiVersion: v1
kind: Service
metadata: { namespace: shop, name: db }
spec:
  type: LoadBalancer
  ipFamilyPolicy: RequireDualStack
  clusterIP: 10.96.0.20
  clusterIPs: [10.96.0.20, "fd00:96::20"]
  allocateLoadBalancerNodePorts: false
  ports: [{ port: 80, targetPort: 8080 }]
  loadBalancerSourceRanges: [198.51.100.0/24]
status:
  loadBalancer:
    ingress: [{ ip: 203.0.113.10 }, { ip: "2001:db8:2::10" }]
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: { namespace: shop, name: db-1, labels: { kubernetes.io/service-name: db } }
addressType: IPv4
ports: [{ port: 8080 }]
endpoints:
  - { addresses: [10.244.2.5], nodeName: node-b }
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: { namespace: shop, name: db-2, labels: { kubernetes.io/service-name: db } }
addressType: IPv6
ports: [{ port: 8080 }]
endpoints:
  - { addresses: ["fd00:244:2::5"], nodeName: node-b }
---
# kube-proxy leaves IPv6 open.
- start: --semantics compatible
- kernel: |
    virtual TCP 10.96.0.20:80
      scheduler rr
      real 10.244.2.5:8080 weight 1
    virtual TCP 203.0.113.10:80
      scheduler rr
      real 10.244.2.5:8080 weight 1
    virtual TCP [2001:db8:2::10]:80
      scheduler rr
      real [fd00:244:2::5]:8080 weight 1
    virtual TCP [fd00:96::20]:80
      scheduler rr
      real [fd00:244:2::5]:8080 weight 1
    set KUBE-6-CLUSTER-IP hash:ip,port
      fd00:96::20,tcp:80
    set KUBE-6-IPVS-IPS hash:ip
      2001:db8:2::10
      fd00:96::20
    set KUBE-6-LOAD-BALANCER hash:ip,port
      2001:db8:2::10,tcp:80
    set KUBE-CLUSTER-IP hash:ip,port
      10.96.0.20,tcp:80
    set KUBE-IPVS-IPS hash:ip
      10.96.0.20
      203.0.113.10
    set KUBE-LOAD-BALANCER hash:ip,port
      203.0.113.10,tcp:80
    set KUBE-LOAD-BALANCER-FW hash:ip,port
      203.0.113.10,tcp:80
    set KUBE-LOAD-BALANCER-SOURCE-CIDR hash:ip,port,net
      203.0.113.10,tcp:80,198.51.100.0/24
    device kube-ipvs0
      10.96.0.20/32
      2001:db8:2::10/128
      203.0.113.10/32
      fd00:96::20/128
    chain IPv4 nat KUBE-SERVICES
      2. -m set --match-set KUBE-LOAD-BALANCER dst,dst -j KUBE-LOAD-BALANCER
      6. -m set --match-set KUBE-LOAD-BALANCER dst,dst -j ACCEPT
    chain IPv4 filter KUBE-IPVS-OUT-FILTER
      -s 203.0.113.10/32 -m ipvs --vproto 6 --vaddr 203.0.113.10 --vport 80 -j DROP
    chain IPv4 filter KUBE-PROXY-FIREWALL
      1. -m set --match-set KUBE-LOAD-BALANCER-FW dst,dst -j KUBE-SOURCE-RANGES-FIREWALL
    chain IPv4 filter KUBE-SOURCE-RANGES-FIREWALL
      1. -m set --match-set KUBE-LOAD-BALANCER-SOURCE-CIDR dst,dst,src -j RETURN
    chain IPv6 nat KUBE-SERVICES
      2. -m set --match-set KUBE-6-LOAD-BALANCER dst,dst -j KUBE-LOAD-BALANCER
      3. ! -s fd00:244::/32 -m set --match-set KUBE-6-CLUSTER-IP dst,dst -j KUBE-MARK-MASQ
      5. -m set --match-set KUBE-6-CLUSTER-IP dst,dst -j ACCEPT
      6. -m set --match-set KUBE-6-LOAD-BALANCER dst,dst -j ACCEPT
- warnings: ["shop/db: 2001:db8:2::10 admits everyone: loadBalancerSourceRanges has no IPv6 range"]
- clients:
    "2001:db8:1::7 -> TCP [2001:db8:2::10]:80": ["[fd00:244:2::5]:8080 masqueraded"]
- start:
- changes: |
    + set IPVS-PROXY-6-CHECKED-EARLY hash:ip,port
      2001:db8:2::10,tcp:80
    + set IPVS-PROXY-6-SENDERS hash:ip
    + set IPVS-PROXY-CHECKED-EARLY hash:ip,port
      203.0.113.10,tcp:80
    + set IPVS-PROXY-SENDERS hash:ip
    set KUBE-6-LOAD-BALANCER-FW hash:ip,port
      + 2001:db8:2::10,tcp:80
    device kube-ipvs0
      - 2001:db8:2::10/128
      - 203.0.113.10/32
    routing table 255
      + local 2001:db8:2::10
      + local 203.0.113.10
    + chain IPv4 nat IPVS-PROXY-SENDERS
      1. ! -i lo -m set --match-set KUBE-IPVS-IPS src -j SET --add-set IPVS-PROXY-SENDERS src --exist
    chain IPv4 nat KUBE-SERVICES
      + 2. -m set --match-set IPVS-PROXY-CHECKED-EARLY dst,dst -m set --match-set KUBE-LOAD-BALANCER-FW dst,dst -m set ! --match-set KUBE-LOAD-BALANCER-SOURCE-CIDR dst,dst,src -m set ! --match-set KUBE-LOAD-BALANCER-SOURCE-IP dst,dst,dst -j RETURN
      + 3. -m set --match-set IPVS-PROXY-CHECKED-EARLY dst,dst -m set --match-set KUBE-LOAD-BALANCER-FW dst,dst -m set ! --match-set KUBE-LOAD-BALANCER-SOURCE-CIDR dst,dst,src -m set ! --match-set KUBE-LOAD-BALANCER-SOURCE-IP dst,dst,src -m addrtype ! --src-type LOCAL -j RETURN
    chain IPv4 nat PREROUTING
      + 1. -j IPVS-PROXY-SENDERS
    + chain IPv4 mangle IPVS-PROXY-SOURCE-RANGES
      1. -m set ! --match-set IPVS-PROXY-CHECKED-EARLY dst,dst -j RETURN
      2. -m set ! --match-set KUBE-LOAD-BALANCER-FW dst,dst -j RETURN
      3. -m set --match-set KUBE-LOAD-BALANCER-SOURCE-CIDR dst,dst,src -j RETURN
      4. -m set --match-set KUBE-LOAD-BALANCER-SOURCE-IP dst,dst,src -j RETURN
      5. -m set --match-set KUBE-LOAD-BALANCER-SOURCE-IP dst,dst,dst -m addrtype --src-type LOCAL -j RETURN
      6. -j DROP
    chain IPv4 mangle OUTPUT
      + 1. -j IPVS-PROXY-SOURCE-RANGES
    chain IPv4 mangle PREROUTING
      + 1. -j IPVS-PROXY-SOURCE-RANGES
    + chain IPv6 nat IPVS-PROXY-SENDERS
      1. ! -i lo -m set --match-set KUBE-6-IPVS-IPS src -j SET --add-set IPVS-PROXY-6-SENDERS src --exist
    chain IPv6 nat KUBE-SERVICES
      + 2. -m set --match-set IPVS-PROXY-6-CHECKED-EARLY dst,dst -m set --match-set KUBE-6-LOAD-BALANCER-FW dst,dst -m set ! --match-set KUBE-6-LOAD-BALANCER-SOURCE-CID dst,dst,src -m set ! --match-set KUBE-6-LOAD-BALANCER-SOURCE-IP dst,dst,dst -j RETURN
      + 3. -m set --match-set IPVS-PROXY-6-CHECKED-EARLY dst,dst -m set --match-set KUBE-6-LOAD-BALANCER-FW dst,dst -m set ! --match-set KUBE-6-LOAD-BALANCER-SOURCE-CID dst,dst,src -m set ! --match-set KUBE-6-LOAD-BALANCER-SOURCE-IP dst,dst,src -m addrtype ! --src-type LOCAL -j RETURN
    chain IPv6 nat PREROUTING
      + 1. -j IPVS-PROXY-SENDERS
    chain IPv6 filter KUBE-IPVS-OUT-FILTER
      + -s 2001:db8:2::10/128 -m ipvs --vproto 6 --vaddr 2001:db8:2::10 --vport 80 -j DROP
    chain IPv6 filter KUBE-PROXY-FIREWALL
      + 1. -m set --match-set KUBE-6-LOAD-BALANCER-FW dst,dst -j KUBE-SOURCE-RANGES-FIREWALL
    + chain IPv6 mangle IPVS-PROXY-SOURCE-RANGES
      1. -m set ! --match-set IPVS-PROXY-6-CHECKED-EARLY dst,dst -j RETURN
      2. -m set ! --match-set KUBE-6-LOAD-BALANCER-FW dst,dst -j RETURN
      3. -m set --match-set KUBE-6-LOAD-BALANCER-SOURCE-CID dst,dst,src -j RETURN
      4. -m set --match-set KUBE-6-LOAD-BALANCER-SOURCE-IP dst,dst,src -j RETURN
      5. -m set --match-set KUBE-6-LOAD-BALANCER-SOURCE-IP dst,dst,dst -m addrtype --src-type LOCAL -j RETURN
      6. -j DROP
    chain IPv6 mangle OUTPUT
      + 1. -j IPVS-PROXY-SOURCE-RANGES
    chain IPv6 mangle PREROUTING
      + 1. -j IPVS-PROXY-SOURCE-RANGES
- warnings: ["shop/db: 2001:db8:2::10 admits nobody: loadBalancerSourceRanges has no IPv6 range"]
- clients:
    198.51.100.7 -> TCP 203.0.113.10:80: [10.244.2.5:8080 masqueraded]
    "2001:db8:1::7 -> TCP [2001:db8:2::10]:80": []
    "2001:db8::11 -> TCP [2001:db8:2::10]:80": []
