# The first process of a test host. The host lives until this script's input ends.
# Arguments: the disk, seconds before sshd starts, extra device names, the engine's script.
set -eu
disk=$1 sshd_delay=$2 devices=$3 engine=$4
umask 022

# /proc is still the machine's, so this is the id by which the machine knows us.
read -r outer_pid _ < /proc/self/stat

mount --bind "$disk" "$disk"
cd "$disk"
# The machine's /usr will hide the host's own /usr/local, so hold that aside meanwhile.
mount --bind usr/local home
mount --bind -o ro /usr usr
mount --move home usr/local
mount --bind -o ro /etc/alternatives etc/alternatives
mount -t proc proc proc
mount -t sysfs sysfs sys
mount --rbind /sys/fs/cgroup sys/fs/cgroup
mount -t tmpfs -o mode=755 tmpfs run
mount -t tmpfs -o mode=755 tmpfs dev
mkdir dev/pts dev/shm run/sshd run/machine
mount -t tmpfs tmpfs dev/shm
mount -t devpts -o newinstance,ptmxmode=666,gid=5,mode=620 devpts dev/pts
cp -a /dev/{null,zero,full,random,urandom,tty,fd,stdin,stdout,stderr} dev/
ln -s pts/ptmx dev/ptmx
for device in $devices; do mknod -m 666 "dev/$device" c 1 3; done

# Not chroot, under which the kernel refuses user namespaces.
pivot_root . run/machine
cd /
umount --lazy /run/machine
rmdir /run/machine
mount --make-rshared /
echo testhost > /proc/sys/kernel/hostname

export PATH=/usr/local/sbin:/usr/local/bin:$PATH
(sleep "$sshd_delay"; exec /usr/sbin/sshd -D -e) &
# The engine stops when its input ends, so it gets an input that does not.
if [ -n "$engine" ]; then sleep infinity | sh -c "$engine" & fi

echo "host is up as process $outer_pid."
read -r _ || true
