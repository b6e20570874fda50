package hub

// roster is an unordered set that is as quick to walk as a slice: each member remembers its place.
type roster[T interface{ place() *int }] []T

type member struct{ index int }

func (m *member) place() *int { return &m.index }

func (r *roster[T]) add(joiner T) {
	*joiner.place() = len(*r)
	*r = append(*r, joiner)
}

func (r *roster[T]) remove(leaver T) {
	members, last := *r, len(*r)-1
	members[*leaver.place()] = members[last]
	*members[last].place() = *leaver.place()
	clear(members[last:])
	*r = members[:last]
}
