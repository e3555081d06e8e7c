#!/bin/bash
# Process 1 of the node. It sees the host's files read-only, and can write to /run and $LAB_DIR.
set -e
export PATH=/run/bin:$LAB_DIR/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
export HOME=/run TMPDIR=/run
mount -t proc proc /proc
mount -t sysfs sys /sys
mountpoint -q /dev || mount -t devtmpfs dev /dev
ln -sfn /proc/self/fd /dev/fd
mount -t tmpfs run /run
mkdir /run/bin
if [ "$LAB_KERNEL" = uml ]; then
  mount -t hostfs none "$LAB_DIR" -o "$LAB_DIR"
  link=vec0 backend=legacy # This kernel has no nf_tables for IPv4 or IPv6.
else
  mount -t 9p -o trans=virtio,version=9p2000.L,msize=512000 work "$LAB_DIR"
  link=eth0 backend=nft
fi
for tool in {iptables,ip6tables}{,-save,-restore}; do ln -s "/usr/sbin/xtables-$backend-multi" "/run/bin/$tool"; done
mount --bind "$LAB_DIR/modules" /lib/modules
modprobe -qa ipv6 nf_conntrack sctp
ip link set lo up
ip link set $link name uplink
cd "$LAB_DIR/checkout"
cd -P .
node dist/hack/lab/agent/main.js
