# Source ranges hold for one port of a balancer's address, against pods and the node too
apiVersion: v1
kind: Service
metadata: { namespace: shop, name: db }
spec:
  type: LoadBalancer
  clusterIP: 10.96.0.20
  ports: [{ port: 80, targetPort: 8080, nodePort: 30080 }]
  loadBalancerSourceRanges: [198.51.100.0/24]
status:
  loadBalancer:
    ingress: [{ ip: 203.0.113.10 }]
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: { namespace: shop, name: db-1, labels: { kubernetes.io/service-name: db } }
addressType: IPv4
ports: [{ port: 8080 }]
endpoints:
  - { addresses: [10.244.2.5], nodeName: node-b }
---
apiVersion: v1
kind: Service
metadata: { namespace: shop, name: web }
spec:
  type: LoadBalancer
  clusterIP: 10.96.0.21
  allocateLoadBalancerNodePorts: false
  ports: [{ port: 81, targetPort: 8080 }]
status:
  loadBalancer:
    ingress: [{ ip: 203.0.113.10 }]
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: { namespace: shop, name: web-1, labels: { kubernetes.io/service-name: web } }
addressType: IPv4
ports: [{ port: 8080 }]
endpoints:
  - { addresses: [10.244.2.6], nodeName: node-b }
---
- start:
- kernel: |
    virtual TCP 10.96.0.20:80
      scheduler rr
      real 10.244.2.5:8080 weight 1
    virtual TCP 10.96.0.21:81
      scheduler rr
      real 10.244.2.6:8080 weight 1
    virtual TCP 192.0.2.11:30080
      scheduler rr
      real 10.244.2.5:8080 weight 1
    virtual TCP 203.0.113.10:80
      scheduler rr
      real 10.244.2.5:8080 weight 1
    virtual TCP 203.0.113.10:81
      scheduler rr
      real 10.244.2.6:8080 weight 1
    set IPVS-PROXY-CHECKED-EARLY hash:ip,port
      203.0.113.10,tcp:80
    set IPVS-PROXY-SENDERS hash:ip
    set KUBE-CLUSTER-IP hash:ip,port
      10.96.0.20,tcp:80
      10.96.0.21,tcp:81
    set KUBE-IPVS-IPS hash:ip
      10.96.0.20
      10.96.0.21
      203.0.113.10
    set KUBE-LOAD-BALANCER hash:ip,port
      203.0.113.10,tcp:80
      203.0.113.10,tcp:81
    set KUBE-LOAD-BALANCER-FW hash:ip,port
      203.0.113.10,tcp:80
    set KUBE-LOAD-BALANCER-SOURCE-CIDR hash:ip,port,net
      203.0.113.10,tcp:80,198.51.100.0/24
    set KUBE-NODE-PORT-TCP bitmap:port
      30080
    device kube-ipvs0
      10.96.0.20/32
      10.96.0.21/32
    routing table 255
      local 203.0.113.10
    chain IPv4 nat IPVS-PROXY-SENDERS
      1. ! -i lo -m set --match-set KUBE-IPVS-IPS src -j SET --add-set IPVS-PROXY-SENDERS src --exist
    chain IPv4 nat KUBE-NODE-PORT
      1. -p tcp -m set --match-set KUBE-NODE-PORT-TCP dst -j KUBE-MARK-MASQ
    chain IPv4 nat KUBE-SERVICES
      2. -m set --match-set IPVS-PROXY-CHECKED-EARLY dst,dst -m set --match-set KUBE-LOAD-BALANCER-FW dst,dst -m set ! --match-set KUBE-LOAD-BALANCER-SOURCE-CIDR dst,dst,src -m set ! --match-set KUBE-LOAD-BALANCER-SOURCE-IP dst,dst,dst -j RETURN
      3. -m set --match-set IPVS-PROXY-CHECKED-EARLY dst,dst -m set --match-set KUBE-LOAD-BALANCER-FW dst,dst -m set ! --match-set KUBE-LOAD-BALANCER-SOURCE-CIDR dst,dst,src -m set ! --match-set KUBE-LOAD-BALANCER-SOURCE-IP dst,dst,src -m addrtype ! --src-type LOCAL -j RETURN
      4. -m set --match-set KUBE-LOAD-BALANCER dst,dst -j KUBE-LOAD-BALANCER
      8. -m set --match-set KUBE-LOAD-BALANCER dst,dst -j ACCEPT
    chain IPv4 nat PREROUTING
      1. -j IPVS-PROXY-SENDERS
    chain IPv4 filter KUBE-IPVS-OUT-FILTER
      -s 203.0.113.10/32 -m ipvs --vproto 6 --vaddr 203.0.113.10 --vport 80 -j DROP
    chain IPv4 filter KUBE-PROXY-FIREWALL
      1. -m set --match-set KUBE-LOAD-BALANCER-FW dst,dst -j KUBE-SOURCE-RANGES-FIREWALL
    chain IPv4 filter KUBE-SOURCE-RANGES-FIREWALL
      1. -m set --match-set KUBE-LOAD-BALANCER-SOURCE-CIDR dst,dst,src -j RETURN
    chain IPv4 mangle IPVS-PROXY-SOURCE-RANGES
      1. -m set ! --match-set IPVS-PROXY-CHECKED-EARLY dst,dst -j RETURN
      2. -m set ! --match-set KUBE-LOAD-BALANCER-FW dst,dst -j RETURN
      3. -m set --match-set KUBE-LOAD-BALANCER-SOURCE-CIDR dst,dst,src -j RETURN
      4. -m set --match-set KUBE-LOAD-BALANCER-SOURCE-IP dst,dst,src -j RETURN
      5. -m set --match-set KUBE-LOAD-BALANCER-SOURCE-IP dst,dst,dst -m addrtype --src-type LOCAL -j RETURN
      6. -j DROP
    chain IPv4 mangle OUTPUT
      1. -j IPVS-PROXY-SOURCE-RANGES
    chain IPv4 mangle PREROUTING
      1. -j IPVS-PROXY-SOURCE-RANGES
- clients:
    198.51.100.7 -> TCP 203.0.113.10:80: [10.244.2.5:8080 masqueraded]
    198.51.101.7 -> TCP 203.0.113.10:80: []
    10.244.1.99 -> TCP 203.0.113.10:80: []
    203.0.113.10 -> TCP 203.0.113.10:80: []
    # Another Service's port on the address is open to all.
    198.51.101.7 -> TCP 203.0.113.10:81: [10.244.2.6:8080 masqueraded]
    10.244.1.99 -> TCP 203.0.113.10:81: [10.244.2.6:8080 masqueraded]
    203.0.113.10 -> TCP 203.0.113.10:81: [10.244.2.6:8080 masqueraded]
    # The API does not apply the ranges to node ports or cluster IPs.
    198.51.101.7 -> TCP 192.0.2.11:30080: [10.244.2.5:8080 masqueraded]
    10.244.1.99 -> TCP 10.96.0.20:80: [10.244.2.5:8080]
