package hub

// set is an unordered set that is as quick to walk as a slice: each member remembers its place.
type set[T interface{ place() *int }] []T

type member struct{ index int }

func (m *member) place() *int { return &m.index }

func (s *set[T]) add(item T) {
	*item.place() = len(*s)
	*s = append(*s, item)
}

func (s *set[T]) remove(item T) {
	members, last := *s, len(*s)-1
	members[*item.place()] = members[last]
	*members[last].place() = *item.place()
	clear(members[last:])
	*s = members[:last]
}
