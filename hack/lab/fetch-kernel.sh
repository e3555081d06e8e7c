#!/usr/bin/env bash
# Usage: fetch-kernel.sh FOLDER
# Unpacks Debian's kernel for QEMU, and builds an initrd that mounts the host's files as the root.
set -euo pipefail
[ ! -e "$1/initrd.gz" ] || exit 0
rm -rf "$1" && mkdir -p "$1" && cd "$1"
PATH=$PATH:/usr/sbin:/sbin

# Not the cloud flavour, which has no 9p. Debian 12 has Linux 6.12 under a name of its own.
apt-get update -qq
image=$(apt-cache depends linux-image-6.12-amd64 2>/dev/null || apt-cache depends linux-image-amd64)
apt-get download -qq "$(awk '/Depends: linux-image/ {print $2; exit}' <<<"$image")" busybox-static 2>/dev/null
for package in ./*.deb; do dpkg-deb -x "$package" root && rm "$package"; done
[ -d root/lib/modules ] || ln -s usr/lib root/lib
version=$(ls root/lib/modules)
depmod -b root "$version"
cp root/boot/vmlinuz-* vmlinuz

mkdir -p initrd/{bin,modules,root}
find root -path '*/bin/busybox' -type f -exec cp {} initrd/bin/ \;
modprobe -d root -S "$version" --show-depends -a virtio_pci virtio_net 9pnet_virtio 9p |
  awk '$1 == "insmod" && !seen[$2]++ {print $2}' | nl -nrz -w2 |
  while read -r order file; do xz -dcf "$file" >"initrd/modules/$order.ko"; done
cat >initrd/init <<'INIT'
#!/bin/busybox sh
for module in /modules/*.ko; do /bin/busybox insmod "$module"; done
/bin/busybox mount -t 9p -o trans=virtio,version=9p2000.L,msize=512000,cache=loose,ro host /root
exec /bin/busybox switch_root /root "$LAB_INIT"
INIT
chmod +x initrd/init
(cd initrd && find . | cpio -o -H newc --quiet | gzip -1) >initrd.tmp
mv initrd.tmp initrd.gz
