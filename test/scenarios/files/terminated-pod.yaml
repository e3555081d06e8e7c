# Connections to a pod that has terminated are reset, not left hanging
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
  - { addresses: [10.244.2.6], nodeName: node-b }
---
- start:
- connections: { TCP 10.96.0.20:80 -> 10.244.2.5:8080: 1 }
# Conntrack carries a translated connection past IPVS, so its entry must go too.
- flows:
    - TCP 198.51.100.7:40001 -> 203.0.113.10:80 -> 10.244.2.5:8080
    - TCP 198.51.100.7:40002 -> 203.0.113.10:80 -> 10.244.2.6:8080
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: { namespace: shop, name: web-1, labels: { kubernetes.io/service-name: web } }
addressType: IPv4
ports: [{ port: 8080 }]
endpoints:
  - { addresses: [10.244.2.5], nodeName: node-b, conditions: { ready: false, serving: true, terminating: true } }
  - { addresses: [10.244.2.6], nodeName: node-b }
---
- wait: 30s
- kernel: |
    virtual TCP 10.96.0.20:80
      scheduler rr
      real 10.244.2.5:8080 weight 0 (1 open)
      real 10.244.2.6:8080 weight 1
    virtual TCP 203.0.113.10:80
      scheduler rr
      real 10.244.2.6:8080 weight 1
    set IPVS-PROXY-DNAT hash:ip,port
      203.0.113.10,tcp:80
    set KUBE-CLUSTER-IP hash:ip,port
      10.96.0.20,tcp:80
    set KUBE-EXTERNAL-IP hash:ip,port
      203.0.113.10,tcp:80
    set KUBE-IPVS-IPS hash:ip
      10.96.0.20
    device kube-ipvs0
      10.96.0.20/32
    chain IPv4 nat IPVS-PROXY-DNAT
      -d 0.0.0.10/0.0.0.31 -j IPVS-PROXY-DNAT-10
    chain IPv4 nat IPVS-PROXY-DNAT-10
      -d 203.0.113.10/32 -p tcp -m tcp --dport 80 -j DNAT --to-destination 10.96.0.20:80
    chain IPv4 nat KUBE-SERVICES
      3. -m set --match-set KUBE-EXTERNAL-IP dst,dst -j KUBE-MARK-MASQ
      4. -m set --match-set IPVS-PROXY-DNAT dst,dst -j IPVS-PROXY-DNAT
      5. -m set --match-set KUBE-EXTERNAL-IP dst,dst -m physdev ! --physdev-is-in -m addrtype ! --src-type LOCAL -j ACCEPT
      6. -m set --match-set KUBE-EXTERNAL-IP dst,dst -m addrtype --dst-type LOCAL -j ACCEPT
    chain IPv4 filter KUBE-FORWARD
      3. -m conntrack --ctstate DNAT --ctstatus CONFIRMED -j ACCEPT
    conntrack
      TCP 198.51.100.7:40001 -> 203.0.113.10:80 -> 10.244.2.5:8080
      TCP 198.51.100.7:40002 -> 203.0.113.10:80 -> 10.244.2.6:8080
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: { namespace: shop, name: web-1, labels: { kubernetes.io/service-name: web } }
addressType: IPv4
ports: [{ port: 8080 }]
endpoints:
  - { addresses: [10.244.2.6], nodeName: node-b }
---
- changes: |
    virtual TCP 10.96.0.20:80
      - real 10.244.2.5:8080 weight 0 (1 open)
    conntrack
      - TCP 198.51.100.7:40001 -> 203.0.113.10:80 -> 10.244.2.5:8080
