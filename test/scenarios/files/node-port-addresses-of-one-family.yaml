# Node ports open on the node's addresses, and nodePortAddresses of one family close the other
apiVersion: v1
kind: Service
metadata: { namespace: shop, name: web }
spec:
  type: NodePort
  ipFamilyPolicy: RequireDualStack
  clusterIP: 10.96.0.20
  clusterIPs: [10.96.0.20, "fd00:96::20"]
  ports: [{ port: 80, targetPort: 8080, nodePort: 30080 }]
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: { namespace: shop, name: web-1, labels: { kubernetes.io/service-name: web } }
addressType: IPv4
ports: [{ port: 8080 }]
endpoints:
  - { addresses: [10.244.2.5], nodeName: node-b }
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: { namespace: shop, name: web-2, labels: { kubernetes.io/service-name: web } }
addressType: IPv6
ports: [{ port: 8080 }]
endpoints:
  - { addresses: ["fd00:244:2::5"], nodeName: node-b }
---
- start: --nodeport-addresses 192.0.2.0/24
- kernel: |
    virtual TCP 10.96.0.20:80
      scheduler rr
      real 10.244.2.5:8080 weight 1
    virtual TCP 192.0.2.11:30080
      scheduler rr
      real 10.244.2.5:8080 weight 1
    virtual TCP [fd00:96::20]:80
      scheduler rr
      real [fd00:244:2::5]:8080 weight 1
    set KUBE-6-CLUSTER-IP hash:ip,port
      fd00:96::20,tcp:80
    set KUBE-6-IPVS-IPS hash:ip
      fd00:96::20
    set KUBE-CLUSTER-IP hash:ip,port
      10.96.0.20,tcp:80
    set KUBE-IPVS-IPS hash:ip
      10.96.0.20
    set KUBE-NODE-PORT-TCP bitmap:port
      30080
    device kube-ipvs0
      10.96.0.20/32
      fd00:96::20/128
    chain IPv4 nat KUBE-NODE-PORT
      1. -p tcp -m set --match-set KUBE-NODE-PORT-TCP dst -j KUBE-MARK-MASQ
    chain IPv6 nat KUBE-SERVICES
      2. ! -s fd00:244::/32 -m set --match-set KUBE-6-CLUSTER-IP dst,dst -j KUBE-MARK-MASQ
      4. -m set --match-set KUBE-6-CLUSTER-IP dst,dst -j ACCEPT
- clients:
    198.51.100.7 -> TCP 192.0.2.11:30080: [10.244.2.5:8080 masqueraded]
    "2001:db8:1::7 -> TCP [2001:db8::11]:30080": []
# kube-proxy opens them on every address of the family that the list leaves out.
- start: --nodeport-addresses 192.0.2.0/24 --semantics compatible
- changes: |
    + virtual TCP [2001:db8::11]:30080
      scheduler rr
      real [fd00:244:2::5]:8080 weight 1
    set KUBE-6-NODE-PORT-TCP bitmap:port
      + 30080
    chain IPv6 nat KUBE-NODE-PORT
      + 1. -p tcp -m set --match-set KUBE-6-NODE-PORT-TCP dst -j KUBE-MARK-MASQ
- clients:
    "2001:db8:1::7 -> TCP [2001:db8::11]:30080": ["[fd00:244:2::5]:8080 masqueraded"]
