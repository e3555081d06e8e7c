# A bound address that is to get DNAT stays bound until its connections end
apiVersion: v1
kind: Service
metadata: { namespace: shop, name: web }
spec:
  clusterIP: 10.96.0.20
  ports: [{ port: 80, targetPort: 8080 }]
  externalIPs: [203.0.113.10]
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: { namespace: shop, name: web-1, labels: { kubernetes.io/service-name: web } }
addressType: IPv4
ports: [{ port: 8080 }]
endpoints:
  - { addresses: [10.244.2.5], nodeName: node-b }
---
- start: --semantics compatible
- connections: { TCP 203.0.113.10:80 -> 10.244.2.5:8080: 1 }
- kernel: |
    virtual TCP 10.96.0.20:80
      scheduler rr
      real 10.244.2.5:8080 weight 1
    virtual TCP 203.0.113.10:80
      scheduler rr
      real 10.244.2.5:8080 weight 1 (1 open)
    set KUBE-CLUSTER-IP hash:ip,port
      10.96.0.20,tcp:80
    set KUBE-EXTERNAL-IP hash:ip,port
      203.0.113.10,tcp:80
    set KUBE-IPVS-IPS hash:ip
      10.96.0.20
      203.0.113.10
    device kube-ipvs0
      10.96.0.20/32
      203.0.113.10/32
    chain IPv4 nat KUBE-SERVICES
      3. -m set --match-set KUBE-EXTERNAL-IP dst,dst -j KUBE-MARK-MASQ
      4. -m set --match-set KUBE-EXTERNAL-IP dst,dst -m physdev ! --physdev-is-in -m addrtype ! --src-type LOCAL -j ACCEPT
      5. -m set --match-set KUBE-EXTERNAL-IP dst,dst -m addrtype --dst-type LOCAL -j ACCEPT
# New connections are translated at once.
- start:
- wait: 600s
- changes: |
    + set IPVS-PROXY-DNAT hash:ip,port
      203.0.113.10,tcp:80
    + chain IPv4 nat IPVS-PROXY-DNAT
      -d 0.0.0.10/0.0.0.31 -j IPVS-PROXY-DNAT-10
    + chain IPv4 nat IPVS-PROXY-DNAT-10
      -d 203.0.113.10/32 -p tcp -m tcp --dport 80 -j DNAT --to-destination 10.96.0.20:80
    chain IPv4 nat KUBE-SERVICES
      + 4. -m set --match-set IPVS-PROXY-DNAT dst,dst -j IPVS-PROXY-DNAT
    chain IPv4 filter KUBE-FORWARD
      + 3. -m conntrack --ctstate DNAT --ctstatus CONFIRMED -j ACCEPT
- waiting: { connections: [shop/web] }
- connections: { TCP 203.0.113.10:80 -> 10.244.2.5:8080: 0 }
- wait: 5s
- changes: |
    virtual TCP 203.0.113.10:80
      - real 10.244.2.5:8080 weight 1 (1 open)
      + real 10.244.2.5:8080 weight 1
    set KUBE-IPVS-IPS hash:ip
      - 203.0.113.10
    device kube-ipvs0
      - 203.0.113.10/32
