-- Makes a change and returns 1, or returns 0 if a key lacks its expected value.
--
-- KEYS[1] is the index, and ARGV[1] the prefix of the other keys. Each other key has
-- its operand in ARGV at the same place. The last argument is a letter for each key:
--   u, o  The index of an urgent change, or of an ordinary one.
--   e     The key is expected to have that value. These come first.
--   s     It is set to that value.
--   m     The key of that name is moved to it.
--   a     That number is added to it.
--   d     It is deleted.
local index, prefix, operations = KEYS[1], ARGV[1], ARGV[#ARGV]
local function operation(i) return string.sub(operations, i, i) end

local first = 2
while operation(first) == 'e' do
	if (redis.call('MGET', KEYS[first])[1] or '') ~= ARGV[first] then -- Unlike GET, it takes a key of another type as absent.
		return 0
	end
	first = first + 1
end
if first > #KEYS then
	return 1
end

-- Redis refuses only a script's first write, so no change is made in part. Neither
-- of these changes anything, but at maxmemory ZADD is refused and ZREM is not.
if operation(1) == 'u' then
	redis.call('ZREM', index, '')
else
	redis.call('ZADD', index, 'XX', 0, '')
end

local function add(key, addend)
	local count = redis.pcall('INCRBY', key, addend)
	if type(count) ~= 'number' then
		redis.call('SET', key, 1)
		count = redis.call('INCRBY', key, addend)
	end
	return count
end

for i = first, #KEYS do
	local op, key, member = operation(i), KEYS[i], string.sub(KEYS[i], #prefix + 1)
	if op == 's' then
		redis.call('SET', key, ARGV[i])
	elseif op == 'm' then
		redis.call('RENAME', ARGV[i], key)
	end
	if op == 'd' or (op == 'a' and add(key, ARGV[i]) == 0) then
		redis.call('DEL', key)
		redis.call('ZREM', index, member)
	else
		redis.call('ZADD', index, 0, member)
	end
end
return 1
