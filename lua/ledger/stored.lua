-- The two forms in which Redis stores a record. The first byte tells which.
--
-- FULL is a MessagePack stream that holds any record. To keep it short, times are counted from
-- the record's last change, and a spender who has the first account is not spelt out. A record
-- or an account may end early, if the fields that would follow are unset.
--
-- SOLO is a struct that holds the commonest: a token bucket with one fast home, as is_solo
-- defines it. solo.lua settles most reports on such a record without building it.
--
-- ample.lua also reads and writes FULL, and sync/hub/ledger/script_answer.go reads both.

local FULL, SOLO = 1, 2
-- Form, used, updated, carry, count, burst, born, expires, notice_at, notice_level, unnoticed;
-- then the account's boot, incarnation, weight, seq, used, target and region.
local SOLO_FIELDS = '<BdddI4I4dddBBddHdddHc0'
local SOLO_MAX_LIMIT = 2 ^ 32 - 1

---@return Record
local function blank_record()
  return {
    used = 0, at = 0, carry = 0, log = {}, count = 0, burst = 0,
    born = 0, updated = 0, expires = 0, spender_boot = 0, spender_incarnation = 0,
    refunded_at = 0, restored = 0, notice_at = 0, notice_level = 0, unnoticed = false,
    accounts = {}, reset_at = 0, former = false, gap_from = 0, gap_to = 0, gap_used = 0, slower = false, freed = false,
  }
end

---@param stored string
---@return Record
local function unpack_solo(stored)
  local r, a = blank_record(), new_account(0, 0, '', 0)
  local _, unnoticed
  _, r.used, r.updated, r.carry, r.count, r.burst, r.born, r.expires, r.notice_at, r.notice_level, unnoticed,
    a.boot, a.incarnation, a.weight, a.seq, a.used, a.target, a.region = struct.unpack(SOLO_FIELDS, stored)
  r.at, r.unnoticed, r.accounts[1] = r.updated, unnoticed == 1, a
  a.active, a.seen, a.count, a.burst, a.lease = true, r.updated, r.count, r.burst, min(a.target, r.burst * ONE - r.used)
  if r.used > 0 then
    r.spender_boot, r.spender_incarnation = a.boot, a.incarnation
  end
  return r
end

---Reports whether unpack_solo would give the record back.
---@param r Record
---@return boolean
local function is_solo(r)
  local a = r.accounts[1]
  return #r.accounts == 1 and r.at == r.updated and #r.log == 0 and max(r.count, r.burst) <= SOLO_MAX_LIMIT
    and r.refunded_at == 0 and r.restored == 0 and r.reset_at == 0 and not r.former and not r.slower and not a.idle
    and r.gap_to == 0 and a.replayed_at == 0 and a.written_off == 0 and a.restored == 0 and not r.freed and a.passed + a.held_until == 0
    and r.spender_boot == (r.used > 0 and a.boot or 0) and r.spender_incarnation == (r.used > 0 and a.incarnation or 0)
    and a.active and not a.strict and a.seen == r.updated and a.count == r.count and a.burst == r.burst
    and a.lease == min(a.target, r.burst * ONE - r.used) and a.released == 0 and a.refunded == 0
    and a.need == 0 and a.told == 0 and a.credit == 0 and a.aside == 0 and a.returnable == 0 and a.aside_at == 0
end

---@param r Record
---@return string
local function pack_solo(r)
  local a = r.accounts[1]
  return struct.pack(SOLO_FIELDS, SOLO, r.used, r.updated, r.carry, r.count, r.burst, r.born, r.expires,
    r.notice_at, r.notice_level, r.unnoticed and 1 or 0,
    a.boot, a.incarnation, a.weight, a.seq, a.used, a.target, #a.region, a.region)
end

---@param stored string
---@return Record
local function unpack_full(stored)
  local _, updated, used, at, carry, log, count, burst, born, expires, spender_boot, spender_incarnation,
    refunded_at, restored, notice_at, notice_level, unnoticed, accounts, reset_at, former, gap, slower, freed = cmsgpack.unpack(stored)
  for i = 1, #accounts do
    local f = accounts[i]
    accounts[i] = {
      boot = f[1], incarnation = f[2], region = f[3], weight = f[4], strict = f[5], active = f[6], seq = f[7],
      seen = updated - f[8], used = f[9], released = f[10], refunded = f[11], count = f[12] or count, burst = f[13] or burst,
      lease = f[14], target = f[15], need = f[16], told = f[17], credit = f[18],
      aside = f[19], returnable = f[20], aside_at = f[21], idle = f[22] or false, replayed_at = tonumber(f[23]) or 0,
      written_off = f[24] or 0, restored = f[25] or 0, held = f[26] or 0, passed = f[27] or 0, held_until = f[28] or 0,
    }
  end
  return {
    used = used, at = at or updated, carry = carry, log = log, count = count, burst = burst,
    born = updated - born, updated = updated, expires = updated + expires,
    spender_boot = spender_boot or accounts[1].boot, spender_incarnation = spender_incarnation or accounts[1].incarnation,
    refunded_at = refunded_at, restored = restored, notice_at = notice_at, notice_level = notice_level, unnoticed = unnoticed,
    accounts = accounts, reset_at = reset_at,
    former = former and { count = former[1], burst = former[2], used = former[3], at = former[4], carry = former[5] } or false,
    gap_from = gap and updated - gap[1] or 0, gap_to = gap and updated - gap[2] or 0, gap_used = gap and gap[3] or 0,
    slower = slower and { count = slower[1], used = slower[2] } or false, freed = freed or false,
  }
end

---Writes false for a value that unpack_full finds elsewhere in the record.
---@param r Record
---@return string
local function pack_full(r)
  local accounts, first = {}, r.accounts[1] or {}
  for i = 1, #r.accounts do
    local a = r.accounts[i]
    accounts[i] = {
      a.boot, a.incarnation, a.region, a.weight, a.strict, a.active, a.seq,
      r.updated - a.seen, a.used, a.released, a.refunded, a.count ~= r.count and a.count, a.burst ~= r.burst and a.burst,
      a.lease, a.target, a.need, a.told, a.credit,
      a.aside, a.returnable, a.aside_at, a.idle or nil,
    }
    local holds = a.passed + a.held_until > 0
    if holds or a.replayed_at > 0 or a.written_off > 0 or a.restored > 0 then
      accounts[i][22], accounts[i][23], accounts[i][24], accounts[i][25] = a.idle, a.replayed_at, a.written_off, a.restored
    end
    if holds then
      accounts[i][26], accounts[i][27], accounts[i][28] = a.held, a.passed, a.held_until
    end
  end
  local f = r.former
  return cmsgpack.pack(FULL, r.updated, r.used, r.at ~= r.updated and r.at, r.carry, r.log, r.count, r.burst,
    r.updated - r.born, r.expires - r.updated,
    r.spender_boot ~= first.boot and r.spender_boot, r.spender_incarnation ~= first.incarnation and r.spender_incarnation,
    r.refunded_at, r.restored, r.notice_at, r.notice_level, r.unnoticed, accounts, r.reset_at,
    f and { f.count, f.burst, f.used, f.at, f.carry }, r.gap_to > 0 and { r.updated - r.gap_from, r.updated - r.gap_to, r.gap_used },
    r.slower and { r.slower.count, r.slower.used }, r.freed)
end

---Reads a record. One that is missing or has expired reads as blank.
---@param stored string|false
---@return Record
local function read_record(stored)
  local form = stored and string.byte(stored)
  if stored and form ~= FULL and form ~= SOLO then
    error('unknown record format')
  end
  local r = form == SOLO and unpack_solo(stored) or form == FULL and unpack_full(stored)
  return r and now < r.expires and r or blank_record()
end

---@param key string
---@param stored string
---@param expires Micros
local function store(key, stored, expires)
  redis.call('SET', key, stored, 'PX', div(expires - now, 1000) + 1)
end

---@param key string
---@param r Record
---@return string stored
local function save_record(key, r)
  local stored = is_solo(r) and pack_solo(r) or pack_full(r)
  store(key, stored, r.expires)
  return stored
end

