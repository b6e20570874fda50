# shellcheck shell=bash
# The node lives in cgroups of its own, which it sees as the root.

cgroup_v2() { [[ -f /sys/fs/cgroup/cgroup.controllers ]]; }

# cgroups_create NAME: prints the folders that it made.
cgroups_create() {
  local controllers path dir file
  if cgroup_v2; then
    # A v2 cgroup that holds processes, as the caller's does, cannot hand controllers down.
    for file in cpu cpuset memory pids; do
      grep -qw "$file" /sys/fs/cgroup/cgroup.subtree_control ||
        die "the kubelet needs the $file controller: echo +$file | sudo tee /sys/fs/cgroup/cgroup.subtree_control"
    done
    mkdir "/sys/fs/cgroup/$1"
    echo "/sys/fs/cgroup/$1"
    return
  fi
  # Below the caller's own, so that its limits still apply.
  while IFS=: read -r _ controllers path; do
    controllers=${controllers#name=}
    dir=/sys/fs/cgroup/${controllers:-unified}${path%/}/$1
    [[ -d ${dir%/*} ]] || continue
    mkdir "$dir"
    echo "$dir"
    for file in cpuset.cpus cpuset.mems; do
      [[ ! -f $dir/$file ]] || cat "$dir/../$file" >"$dir/$file"
    done
    # By default the whole cluster would get the share of one busy thread.
    [[ ! -f $dir/cpu.shares ]] || echo 4096 >"$dir/cpu.shares"
  done </proc/self/cgroup
}

# cgroups_join < FOLDERS
cgroups_join() {
  local dir
  while read -r dir; do echo 0 >"$dir/cgroup.procs"; done
}

# cgroups_remove < FOLDERS
cgroups_remove() {
  local dir
  while read -r dir; do
    for _ in {1..100}; do
      [[ -d $dir ]] || continue 2
      find "$dir" -depth -type d -exec rmdir {} + 2>/dev/null || sleep 0.1
    done
    die "cannot remove the cgroup $dir"
  done
}

# Replaces /sys with one that is read-only, but for the node's own cgroups.
cgroups_mount() {
  local v2=false controllers dir
  if cgroup_v2; then v2=true; fi
  umount --recursive /sys
  mount -t sysfs -o ro sysfs /sys
  if $v2; then
    mount -t cgroup2 cgroup2 /sys/fs/cgroup
    mkdir /sys/fs/cgroup/init
    cgroups_join <<</sys/fs/cgroup/init
    sed -E 's/\w+/+&/g' /sys/fs/cgroup/cgroup.controllers >/sys/fs/cgroup/cgroup.subtree_control
    return
  fi
  mount -t tmpfs tmpfs /sys/fs/cgroup
  while IFS=: read -r _ controllers _; do
    [[ $controllers ]] || continue
    dir=/sys/fs/cgroup/${controllers#name=}
    mkdir "$dir"
    mount -t cgroup -o "${controllers/#name=/none,name=}" cgroup "$dir"
  done </proc/self/cgroup
}
