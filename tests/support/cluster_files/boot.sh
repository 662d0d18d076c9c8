#!/usr/bin/env bash
# Process 1 of the test cluster's namespaces. It prints "ready", and takes everything down when stdin closes.
set -euo pipefail
root=$1
here=$(dirname "$0")
exec 3>&1 >"$root/logs/boot.log" 2>&1
trap 'tail -n 20 "$root"/logs/* >&3' ERR

wait_for() {
    for _ in {1..600}; do
        "$@" >/dev/null 2>&1 && return
        sleep 0.1
    done
    "$@"
}

hostname cluster
ip link set lo up
# getaddrinfo finds nothing while 127.0.0.1 is the only address.
ip address add 127.0.0.2/8 dev lo

# Changes to /etc and /run stay in memory, and in this namespace.
mount -t tmpfs -o mode=755 tmpfs /run
mount -t tmpfs tmpfs /dev/shm
mkdir /run/{etc,etc-work,gpus,munge,mysqld,slurmctld,slurmd,sshd}
mount -t overlay overlay -o lowerdir=/etc,upperdir=/run/etc,workdir=/run/etc-work /etc
echo "127.0.0.1 localhost cluster login" >/etc/hosts
sed -i -E "s#^(root:([^:]*:){4})[^:]*#\1$root/home#" /etc/passwd
useradd --no-log-init --no-create-home --home-dir / --shell /bin/bash --password '*' neighbour

mkdir -m 700 "$root/home/.ssh"
ssh-keygen -q -t ed25519 -N '' -f /run/sshd/key
ssh-keygen -q -t ed25519 -N '' -f "$root/home/.ssh/id_ed25519"
install -m 644 "$root/home/.ssh/id_ed25519.pub" /run/authorized_keys
echo "login $(cat /run/sshd/key.pub)" >"$root/home/.ssh/known_hosts"
cat >/run/sshd/config <<END
ListenAddress 127.0.0.1
HostKey /run/sshd/key
AuthorizedKeysFile /run/authorized_keys
PasswordAuthentication no
StrictModes no
SetEnv "PATH=$PATH" NEMO_EVALUATOR_TELEMETRY_LEVEL=0
END
/usr/sbin/sshd -f /run/sshd/config -E "$root/logs/sshd.log"

mungekey --keyfile /run/munge/key
munged --force --key-file /run/munge/key --log-file "$root/logs/munge.log" --seed-file /run/munge/seed

database=(--no-defaults --user=root --datadir=/run/mysqld/data --innodb-log-file-size=16M)
mariadb-install-db "${database[@]}" --skip-test-db
mariadbd "${database[@]}" --bind-address=127.0.0.1 --socket=/run/mysqld/mysqld.sock &
wait_for mariadb --no-defaults --execute "create user slurm@localhost; grant all on *.* to slurm@localhost"

mkdir -p /etc/slurm
cp "$here/slurm.conf" /etc/slurm/
install -m 600 "$here/slurmdbd.conf" /etc/slurm/
echo "CgroupPlugin=cgroup/v1" >/etc/slurm/cgroup.conf
# Slurm counts a GPU only if it has a device file. These are copies of /dev/null.
for gpu in {0..7}; do cp -a /dev/null "/run/gpus/$gpu"; done
echo "Name=gpu File=/run/gpus/[0-7]" >/etc/slurm/gres.conf

slurmdbd -D >"$root/logs/slurmdbd.log" 2>&1 &
wait_for sacctmgr --immediate add cluster testbed
sacctmgr --immediate add account research
sacctmgr --immediate add user root,neighbour account=research
slurmctld -D >"$root/logs/slurmctld.log" 2>&1 &
slurmd -D >"$root/logs/slurmd.log" 2>&1 &
node_is_idle() { [[ $(sinfo --noheader --format %t) == idle ]]; }
wait_for node_is_idle

echo ready >&3
read -r _ || true
