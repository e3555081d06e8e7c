# What every node has
# Every other file starts with these objects, and its `kernel` steps leave out the state below.
#
#   192.0.2.11/24, 2001:db8::11/64     this node, node-a; its default gateway is 192.0.2.1
#   10.244.0.0/16, fd00:244::/32       --cluster-cidr
#   10.244.1.0/24, fd00:244:1::/64     the pods on node-a; 10.244.1.99 is the usual client
#   10.244.2.0/24, fd00:244:2::/64     the pods on node-b
#   198.51.100.7, 2001:db8:1::7        a client outside the cluster
#
# The node sends to an address that is local from that same address, or in IPv6 from its own.
apiVersion: v1
kind: Node
metadata: { name: node-a, labels: { topology.kubernetes.io/zone: zone-a } }
spec:
  podCIDRs: [10.244.1.0/24, "fd00:244:1::/64"]
status:
  addresses:
    - { type: InternalIP, address: 192.0.2.11 }
    - { type: InternalIP, address: "2001:db8::11" }
---
apiVersion: v1
kind: Service
metadata: { namespace: default, name: kubernetes }
spec:
  clusterIP: 10.96.0.1
  ports: [{ port: 443, targetPort: 6443 }]
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: { namespace: default, name: kubernetes, labels: { kubernetes.io/service-name: kubernetes } }
addressType: IPv4
ports: [{ port: 6443 }]
endpoints:
  - { addresses: [192.0.2.2] }
---
- start:
- kernel: |
    virtual TCP 10.96.0.1:443
      scheduler rr
      real 192.0.2.2:6443 weight 1
    set KUBE-6-CLUSTER-IP hash:ip,port
    set KUBE-6-EXTERNAL-IP hash:ip,port
    set KUBE-6-EXTERNAL-IP-LOCAL hash:ip,port
    set KUBE-6-HEALTH-CHECK-NODE-PORT bitmap:port
    set KUBE-6-IPVS-IPS hash:ip
    set KUBE-6-LOAD-BALANCER hash:ip,port
    set KUBE-6-LOAD-BALANCER-FW hash:ip,port
    set KUBE-6-LOAD-BALANCER-LOCAL hash:ip,port
    set KUBE-6-LOAD-BALANCER-SOURCE-CID hash:ip,port,net
    set KUBE-6-LOAD-BALANCER-SOURCE-IP hash:ip,port,ip
    set KUBE-6-LOOP-BACK hash:ip,port,ip
    set KUBE-6-NODE-PORT-LOCAL-SCTP-HAS hash:ip,port
    set KUBE-6-NODE-PORT-LOCAL-TCP bitmap:port
    set KUBE-6-NODE-PORT-LOCAL-UDP bitmap:port
    set KUBE-6-NODE-PORT-SCTP-HASH hash:ip,port
    set KUBE-6-NODE-PORT-TCP bitmap:port
    set KUBE-6-NODE-PORT-UDP bitmap:port
    set KUBE-CLUSTER-IP hash:ip,port
      10.96.0.1,tcp:443
    set KUBE-EXTERNAL-IP hash:ip,port
    set KUBE-EXTERNAL-IP-LOCAL hash:ip,port
    set KUBE-HEALTH-CHECK-NODE-PORT bitmap:port
    set KUBE-IPVS-IPS hash:ip
      10.96.0.1
    set KUBE-LOAD-BALANCER hash:ip,port
    set KUBE-LOAD-BALANCER-FW hash:ip,port
    set KUBE-LOAD-BALANCER-LOCAL hash:ip,port
    set KUBE-LOAD-BALANCER-SOURCE-CIDR hash:ip,port,net
    set KUBE-LOAD-BALANCER-SOURCE-IP hash:ip,port,ip
    set KUBE-LOOP-BACK hash:ip,port,ip
    set KUBE-NODE-PORT-LOCAL-SCTP-HASH hash:ip,port
    set KUBE-NODE-PORT-LOCAL-TCP bitmap:port
    set KUBE-NODE-PORT-LOCAL-UDP bitmap:port
    set KUBE-NODE-PORT-SCTP-HASH hash:ip,port
    set KUBE-NODE-PORT-TCP bitmap:port
    set KUBE-NODE-PORT-UDP bitmap:port
    device kube-ipvs0
      10.96.0.1/32
    chain IPv4 nat KUBE-LOAD-BALANCER
      1. -j KUBE-MARK-MASQ
    chain IPv4 nat KUBE-MARK-MASQ
      1. -j MARK --set-xmark 0x4000/0x4000
    chain IPv4 nat KUBE-NODE-PORT
    chain IPv4 nat KUBE-POSTROUTING
      1. -m set --match-set KUBE-LOOP-BACK dst,dst,src -j MASQUERADE
      2. -m mark ! --mark 0x4000/0x4000 -j RETURN
      3. -j MARK --set-xmark 0x4000/0x0
      4. -j MASQUERADE --random-fully
    chain IPv4 nat KUBE-SERVICES
      1. -s 127.0.0.0/8 -j RETURN
      2. ! -s 10.244.0.0/16 -m set --match-set KUBE-CLUSTER-IP dst,dst -j KUBE-MARK-MASQ
      3. -m addrtype --dst-type LOCAL -j KUBE-NODE-PORT
      4. -m set --match-set KUBE-CLUSTER-IP dst,dst -j ACCEPT
    chain IPv4 nat OUTPUT
      1. -j KUBE-SERVICES
    chain IPv4 nat POSTROUTING
      1. -j KUBE-POSTROUTING
    chain IPv4 nat PREROUTING
      1. -j KUBE-SERVICES
    chain IPv4 filter FORWARD
      1. -j KUBE-PROXY-FIREWALL
      2. -j KUBE-FORWARD
    chain IPv4 filter INPUT
      1. -j KUBE-IPVS-FILTER
      2. -j KUBE-PROXY-FIREWALL
      3. -j KUBE-NODE-PORT
    chain IPv4 filter KUBE-FORWARD
      1. -m mark --mark 0x4000/0x4000 -j ACCEPT
      2. -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT
    chain IPv4 filter KUBE-IPVS-FILTER
      1. -m set --match-set KUBE-LOAD-BALANCER dst,dst -j RETURN
      2. -m set --match-set KUBE-CLUSTER-IP dst,dst -j RETURN
      3. -m set --match-set KUBE-EXTERNAL-IP dst,dst -j RETURN
      4. -m set --match-set KUBE-EXTERNAL-IP-LOCAL dst,dst -j RETURN
      5. -m set --match-set KUBE-HEALTH-CHECK-NODE-PORT dst -j RETURN
      6. -m conntrack --ctstate NEW -m set --match-set KUBE-IPVS-IPS dst -j REJECT --reject-with icmp-port-unreachable
    chain IPv4 filter KUBE-IPVS-OUT-FILTER
    chain IPv4 filter KUBE-NODE-PORT
      1. -m set --match-set KUBE-HEALTH-CHECK-NODE-PORT dst -j ACCEPT
    chain IPv4 filter KUBE-PROXY-FIREWALL
    chain IPv4 filter KUBE-SOURCE-RANGES-FIREWALL
      1. -j DROP
    chain IPv4 filter OUTPUT
      1. -j KUBE-IPVS-OUT-FILTER
    chain IPv6 nat KUBE-LOAD-BALANCER
      1. -j KUBE-MARK-MASQ
    chain IPv6 nat KUBE-MARK-MASQ
      1. -j MARK --set-xmark 0x4000/0x4000
    chain IPv6 nat KUBE-NODE-PORT
    chain IPv6 nat KUBE-POSTROUTING
      1. -m set --match-set KUBE-6-LOOP-BACK dst,dst,src -j MASQUERADE
      2. -m mark ! --mark 0x4000/0x4000 -j RETURN
      3. -j MARK --set-xmark 0x4000/0x0
      4. -j MASQUERADE --random-fully
    chain IPv6 nat KUBE-SERVICES
      1. -s ::1/128 -j RETURN
      2. -m addrtype --dst-type LOCAL -j KUBE-NODE-PORT
    chain IPv6 nat OUTPUT
      1. -j KUBE-SERVICES
    chain IPv6 nat POSTROUTING
      1. -j KUBE-POSTROUTING
    chain IPv6 nat PREROUTING
      1. -j KUBE-SERVICES
    chain IPv6 filter FORWARD
      1. -j KUBE-PROXY-FIREWALL
      2. -j KUBE-FORWARD
    chain IPv6 filter INPUT
      1. -j KUBE-IPVS-FILTER
      2. -j KUBE-PROXY-FIREWALL
      3. -j KUBE-NODE-PORT
    chain IPv6 filter KUBE-FORWARD
      1. -m mark --mark 0x4000/0x4000 -j ACCEPT
      2. -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT
    chain IPv6 filter KUBE-IPVS-FILTER
      1. -m set --match-set KUBE-6-LOAD-BALANCER dst,dst -j RETURN
      2. -m set --match-set KUBE-6-CLUSTER-IP dst,dst -j RETURN
      3. -m set --match-set KUBE-6-EXTERNAL-IP dst,dst -j RETURN
      4. -m set --match-set KUBE-6-EXTERNAL-IP-LOCAL dst,dst -j RETURN
      5. -m set --match-set KUBE-6-HEALTH-CHECK-NODE-PORT dst -j RETURN
      6. -m conntrack --ctstate NEW -m set --match-set KUBE-6-IPVS-IPS dst -j REJECT --reject-with icmp6-port-unreachable
    chain IPv6 filter KUBE-IPVS-OUT-FILTER
    chain IPv6 filter KUBE-NODE-PORT
      1. -m set --match-set KUBE-6-HEALTH-CHECK-NODE-PORT dst -j ACCEPT
    chain IPv6 filter KUBE-PROXY-FIREWALL
    chain IPv6 filter KUBE-SOURCE-RANGES-FIREWALL
      1. -j DROP
    chain IPv6 filter OUTPUT
      1. -j KUBE-IPVS-OUT-FILTER
- start: --semantics compatible
- changes: |
    nothing
