# shellcheck shell=bash
# Sourced by init.sh, inside the sandbox, for INIT=systemd. It makes the host's
# files a throwaway machine: /etc and /usr are overlays, /tmp, /var/tmp, /srv
# and /dev are its own, the rest is read-only, and no package is installed.
[[ $$ == 1 && $PWD == "${STATE:-}" ]] || { echo "only init.sh may source this script" >&2; exit 1; }

for name in etc usr; do
  mkdir "$name" "$name-work"
  mount -t overlay -o "lowerdir=/$name,upperdir=$STATE/$name,workdir=$STATE/$name-work" overlay "/$name"
done
mount -t tmpfs tmpfs /usr/libexec

mkdir dev
mount -t tmpfs -o mode=755 tmpfs dev
cp -a /dev/{null,zero,full,random,urandom,tty,kmsg} dev/
ln -s pts/ptmx dev/ptmx
touch dev/console log/console
mount --bind log/console dev/console
mount --move dev /dev

# Any of our own folders may lie under one that is about to be hidden.
kept=("${here:?}" "$(dirname "$TOOLS")" "$STATE")
for i in "${!kept[@]}"; do
  mkdir -p "/run/kept/$i"
  mount --bind "${kept[i]}" "/run/kept/$i"
  [[ ${kept[i]} == "$STATE" ]] || mount -o remount,bind,ro "/run/kept/$i"
done
for dir in /tmp /var/tmp /srv; do mount -t tmpfs tmpfs "$dir"; done
for i in "${!kept[@]}"; do
  mkdir -p "${kept[i]}"
  mount --move "/run/kept/$i" "${kept[i]}"
done
cd "$STATE" || exit
mount -o remount,bind,ro /

# Of the host's units only the targets and the journal remain: the others would
# start its services, or set up a kernel that is not ours.
mkdir -p /run/units /run/no-generators /run/systemd/system
cp -a /usr/lib/systemd/system/{*.target,systemd-journald.{service,socket}} /run/units/
rm -rf /{etc,usr/lib,usr/local/lib}/systemd/system /etc/systemd/{system,journald}.conf.d
mv /run/units /usr/lib/systemd/system
mkdir /etc/systemd/system
printf '[Journal]\nStorage=volatile\nReadKMsg=no\nAudit=\n' >/etc/systemd/journald.conf
printf '[Unit]\nDefaultDependencies=no\nWants=systemd-journald.service multi-user.target\n' >/run/systemd/system/node.target

rm -f /etc/hostname /etc/machine-id
echo node1 >/etc/hostname
openssl rand -hex 16 >/etc/machine-id
# A container image tells dpkg to start no service and to drop manuals, and a server does not.
rm -rf /usr/sbin/policy-rc.d /etc/dpkg/dpkg.cfg.d
# Nor has this machine the host's k3s, or its k3s-budget.
rm -rf /etc/rancher /etc/k3s-budget /etc/default/k3s{,-budget} /usr/{,local/}bin/k3s{,-budget}
mkdir -p /var/lib/dpkg/{info,updates}
touch /var/lib/dpkg/status
