#!/bin/busybox sh
# A guest's first program: mounts the host's files as the root and hands over to xtask's agent.
set -e
/bin/busybox --install -s /bin
for module in /modules/*; do insmod "$module"; done

mount -t 9p -o trans=virtio,version=9p2000.L,ro,cache=loose,msize=512000 host /host
mount -t proc proc /host/proc
mount -t sysfs sys /host/sys
mount -t devtmpfs dev /host/dev
mount -t tmpfs run /host/run
mkdir /host/dev/shm /host/dev/pts /host/run/tmp
mount -t tmpfs shm /host/dev/shm
mount -t devpts pts /host/dev/pts
ln -s /proc/self/fd /host/dev/fd
ln -s fd/0 /host/dev/stdin
ln -s fd/1 /host/dev/stdout
ln -s fd/2 /host/dev/stderr
ip link set lo up
# Open MPI refuses the kernel's default name.
hostname localhost
ulimit -l unlimited
ulimit -n 65536

# The port appears a moment after its driver. Writing waits for the host; reading would not.
until [ -e /host/dev/vport*p1 ]; do sleep 0.02; done
exec 3<>"$(echo /host/dev/vport*p1)"
echo >&3
IFS= read -r agent <&3

export HOME=/run/tmp TMPDIR=/run/tmp
exec switch_root /host "$agent" agent <&3 >&3 3>&-
